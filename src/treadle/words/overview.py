"""The overview's sentences, for the web and the terminal alike."""

from treadle.model.resources import CPU, GPU, MILLI


def number(milli: int) -> str:
    return f"{milli / MILLI:,.2f}".rstrip("0").rstrip(".")


def plural(resource: str) -> str:
    return f"{resource.upper()}s" if resource in (CPU, GPU) else resource


def standing(state: str, note: str) -> str:
    """What there is to say of a device, besides who holds it."""
    return {
        "held": "",
        "idle": f"idle for {note}",
        "busy": f"used outside Treadle by {note}",
        "failed": f"failed: {note}" if note else "failed",
        "booked": f"booked for {note}",
        "closed": "out of use",
    }.get(state, state)
