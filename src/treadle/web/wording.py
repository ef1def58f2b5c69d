"""The templates, and the filters that they use. Everything that they print is escaped."""

import re
import shlex
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from treadle.model.idleness import IDLE_MS
from treadle.model.resources import Resources
from treadle.words import amounts, cluster, consumption, reasons, text, usage

COLOURS = 10  # as in the style sheet


def colour(user: str) -> str:
    return f"c{cluster.colour_number(user, COLOURS)}"


def percent(part: float, whole: float) -> str:
    return f"{min(100, 100 * part / whole) if whole else 0:.4g}%"


def of(size: Resources, resource: str) -> int:
    return size.amounts().get(resource, 0)


def roughly(ms: float) -> str:
    """Whole seconds, which keeps a live page from flickering."""
    return amounts.duration(max(0, ms) // 1000 * 1000)


def sentence(words: str) -> Markup:
    """With a capital, and with `commands` set as code."""
    pieces = re.split("`([^`]+)`", words[:1].upper() + words[1:])
    return Markup().join(Markup("<code>%s</code>") % each if index % 2 else each for index, each in enumerate(pieces))


def size(asked: Resources) -> str:
    """A job that asks for GPU memory alone has no size until it is placed."""
    return amounts.resources(asked) if asked != Resources() else "part of a GPU"


TEMPLATES = Environment(
    loader=PackageLoader("treadle.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(
    {
        function.__name__: function
        for function in (colour, percent, of, roughly, sentence, size, cluster.devices, cluster.with_flags_folded)
    },
    amount=lambda value, resource: amounts.amount(resource, value),
    counted=text.counted,
    duration=amounts.duration,
    ending=consumption.ending,
    expected=reasons.expected,
    iso=lambda ms: datetime.fromtimestamp(ms // 1000, UTC).isoformat(),
    memory=amounts.memory,
    number=cluster.number,
    plural=cluster.plural,
    project_state=usage.project_state,
    queue=lambda path: path.removeprefix("root."),
    resources=amounts.resources,
    device_note=cluster.device_note,
    shell_words=shlex.join,
    use_lines=consumption.use_lines,
    thousands="{:,}".format,
)
TEMPLATES.globals["IDLE_MS"] = IDLE_MS
