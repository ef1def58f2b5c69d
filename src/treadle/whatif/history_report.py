"""The comparison that the what-if page shows, worded for a reader who has a form and no command line."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from treadle.model.errors import InputError
from treadle.whatif.compare import compare
from treadle.whatif.load import load_scenario
from treadle.whatif.report import render
from treadle.words.amounts import duration

_AS_CHANGES = {"--mode ": "mode=", "--remap": "replay.remap=true", "--site-limits": "replay.site_limits=true"}
# A last clause or sentence that recommends an option for which the form has no field.
_ADVICE = re.compile(r"[;.] (?:(?![;.] ).)*(?<![^ ])--(?:conf|groups|json|move|nodes|set|site-limits|to)\b.*?(\.?)$")


def without_flags(text: str) -> str:
    text = _ADVICE.sub(r"\1", text)
    for flag, change in _AS_CHANGES.items():
        text = text.replace(flag, change)
    return text


def compare_history(changes: tuple[str, ...], period_ms: int | None, now_ms: int, history: bytes) -> Iterator[str]:
    """Runs in a worker process. An error that lies in the history, and not in a change, blames `period`."""
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(history)
        try:
            scenario = load_scenario(file.name)
        except InputError as error:
            cause = without_flags(error.cause) if b'{"job"' in history else "no job ran or waited in that time"
            raise InputError(cause, "period") from None
    try:
        comparison = compare(scenario, changes, workers=1, detailed=True, files=False)
    except InputError as error:
        raise InputError(without_flags(error.cause), error.file, error.place) from None
    period, end = f"last {duration(period_ms)}" if period_ms else "past", datetime.fromtimestamp(now_ms // 1000, UTC)
    yield render(comparison, f"The cluster's {period}, up to {end:%Y-%m-%d %H:%M} UTC.", without_flags)
