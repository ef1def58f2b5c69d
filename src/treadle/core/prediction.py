"""Predicts how long tasks will run. Only estimates use it: scheduling goes by time limits."""

from collections.abc import Iterable
from statistics import median
from typing import Final

from treadle.model.facts import Fact, JobFact, TaskFact
from treadle.model.job import MASTER, JobSpec

ENDLESS_MS: Final = 30_000 * 86_400_000  # for a task of which nothing says when it will end
FEWEST_SAMPLES: Final = 3


class RunTimePredictor:
    """A task runs as long as its job's other tasks did, or else its user's jobs of that name, or else to its limit."""

    def __init__(self, facts: Iterable[Fact], now_ms: int) -> None:
        """The facts include those of jobs that have ended."""
        self.endless: set[str] = set()  # of the jobs asked about, those whose end cannot be predicted
        self._past_ms: dict[object, list[int]] = {}  # by job, and by user and name
        self._ran_ms: dict[str, dict[int, int]] = {}  # so far, by job and running task
        for fact in facts:
            if isinstance(fact, TaskFact) and fact.task != MASTER:
                if fact.state == "running":
                    self._ran_ms.setdefault(fact.job, {})[fact.task] = now_ms - fact.start_ms
                elif fact.state == "done" and fact.finish_ms is not None:
                    self._past_ms.setdefault(fact.job, []).append(fact.finish_ms - fact.start_ms)
            elif isinstance(fact, JobFact) and fact.state == "finished" and _starts_all_at_once(fact.spec):
                ran_ms = (fact.finish_ms or 0) - (fact.start_ms or 0)
                self._past_ms.setdefault((fact.spec.user, fact.spec.name), []).append(ran_ms)

    def usual_ms(self, spec: JobSpec) -> int | None:
        """The median of similar tasks, if there have been enough."""
        for samples in [self._past_ms.get(spec.id, []), self._past_ms.get((spec.user, spec.name), [])]:
            if len(samples) >= FEWEST_SAMPLES:
                return int(median([float(sample) for sample in samples]))
        return None

    def durations_ms(self, spec: JobSpec) -> list[int]:
        """Of each task, from its start."""
        open_ended = spec.time_limit_ms is None or spec.requeue_on_timeout
        longest_ms = ENDLESS_MS if open_ended else max(1, (spec.time_limit_ms or 0) - 1)
        usual_ms = longest_ms if (known_ms := self.usual_ms(spec)) is None else known_ms
        durations_ms = [min(usual_ms, longest_ms)] * spec.task_count()
        for task, ran_ms in self._ran_ms.get(spec.id, {}).items():
            if ran_ms >= usual_ms or usual_ms >= longest_ms:  # similar tasks say nothing of this one
                # With a grace of its own, it runs until it is stopped, and then uses all of the grace.
                durations_ms[task] = longest_ms if open_ended or not spec.grace_ms else ENDLESS_MS - 1
        if ENDLESS_MS in durations_ms or spec.open:
            self.endless.add(spec.id)
        return durations_ms


def _starts_all_at_once(spec: JobSpec) -> bool:
    return spec.gang or spec.task_count() == 1
