"""Amounts and durations as people write them."""

from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources


def memory(mib: int) -> str:
    for unit, unit_mib in (("TiB", 1024**2), ("GiB", 1024)):
        if mib >= unit_mib:
            return f"{round(mib / unit_mib, 2):g} {unit}"
    return f"{mib} MiB"


def amount(resource: str, value: int) -> str:
    """One resource's amount, given in MiB or thousandths: '2 GiB', '0.5 CPUs', '3 nec.com/ve'."""
    if resource == MEMORY:
        return memory(value)
    number = f"{value / MILLI:,.3f}".rstrip("0").rstrip(".")
    if resource in (CPU, GPU):
        return f"{number} {resource.upper()}{'' if value == MILLI else 's'}"
    return f"{number} {resource}"


def resources(size: Resources) -> str:
    return ", ".join(amount(name, value) for name, value in size.amounts().items() if value) or "nothing"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms" if ms else "0 s"
    if ms < 59_950:
        return f"{round(ms / 1000, 1):g} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (seconds, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)
