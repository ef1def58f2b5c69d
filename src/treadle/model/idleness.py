"""How long a job may leave its GPUs idle."""

from typing import TYPE_CHECKING

from treadle.model.job import JobSpec

if TYPE_CHECKING:  # clients need only `IDLE_MS`, and start sooner without the settings
    from treadle.model.settings import Settings

IDLE_MS = 60_000  # a GPU that is held, and unused for this long, is worth pointing out and recording


def idle_limit_ms(spec: JobSpec, queue: str, settings: "Settings") -> int | None:
    """Its own limit or else its queue's default, within every maximum. A rule of a queue holds for all below it."""
    limit_ms, maxima_ms = spec.idle_limit_ms, []
    while queue:
        if rules := settings.queues.get(queue):
            limit_ms = limit_ms or rules.default_idle_ms
            maxima_ms.append(rules.max_idle_ms)
        queue = queue.rpartition(".")[0]
    return min(filter(None, [limit_ms, *maxima_ms]), default=None)
