"""When jobs are expected to start and end: the queue is played out, with the run times that the core predicts."""

from collections.abc import Iterable

from msgspec.structs import replace

from treadle.core.prediction import Prediction, Predictor
from treadle.model.facts import ENDED, Fact, JobFact, RunTimeFact, TaskFact
from treadle.model.job import MASTER, JobSpec
from treadle.model.workload import RecordedJob

HORIZON_MS = 30 * 86_400_000
ENDLESS_MS = 1000 * HORIZON_MS  # for a task of which nothing says when it will end


class Outlook:
    """A live cluster's facts, with how long each task is expected to run."""

    def __init__(self, facts: Iterable[Fact], now_ms: int) -> None:
        self.facts = list(map(_with_any_outcome, facts))
        self.endless: set[str] = set()  # of the jobs asked about, those with no time limit and no past
        self._predictor = Predictor()
        self._predictor.restore([fact for fact in self.facts if isinstance(fact, RunTimeFact)])
        self._ran_ms: dict[str, dict[int, int]] = {}  # so far, by job and running task
        for fact in self.facts:
            if isinstance(fact, TaskFact) and fact.task != MASTER and fact.state == "running":
                self._ran_ms.setdefault(fact.job, {})[fact.task] = now_ms - fact.start_ms

    def jobs(self) -> list[RecordedJob]:
        live = [fact for fact in self.facts if isinstance(fact, JobFact) and fact.state not in ENDED]
        return [RecordedJob(fact.spec, fact.submit_ms, self.durations_ms(fact.spec)) for fact in live]

    def usual_ms(self, spec: JobSpec) -> int:
        """The longest that its tasks' past predicts, or 0 if they have none."""
        return max([each.run_ms() for each, _ in self._predictions(spec) if each.has_past()], default=0)

    def durations_ms(self, spec: JobSpec) -> list[int]:
        """Of each task, from its start. One that has outlived its prediction is expected to run as long again."""
        open_ended = spec.time_limit_ms is None or spec.requeue_on_timeout
        longest_ms = ENDLESS_MS if open_ended else max(1, (spec.time_limit_ms or 0) - 1)
        durations_ms: list[int] = []
        for prediction, count in self._predictions(spec):
            known = prediction.has_past() and not spec.requeue_on_timeout and not spec.service
            durations_ms += [min(prediction.run_ms(), longest_ms) if known else longest_ms] * count
        for task, ran_ms in self._ran_ms.get(spec.id, {}).items():
            if durations_ms[task] <= ran_ms:
                durations_ms[task] = min(2 * ran_ms, longest_ms)
            if durations_ms[task] == longest_ms and not open_ended and spec.grace_ms:
                durations_ms[task] = ENDLESS_MS - 1  # it runs until it is stopped, and then uses all of its grace
        if ENDLESS_MS in durations_ms or spec.open:
            self.endless.add(spec.id)
        return durations_ms

    def _predictions(self, spec: JobSpec) -> list[tuple[Prediction, int]]:
        groups = enumerate(tasks for stage in spec.stages for tasks in stage)
        return [(self._predictor.predict(spec, tasks, number), tasks.count) for number, tasks in groups]


def _with_any_outcome(fact: Fact) -> Fact:
    """How a job will end is unknown, so each is taken to end as those that wait for it need."""
    if not isinstance(fact, JobFact) or not fact.waiting_for:
        return fact
    return replace(fact, waiting_for=tuple(replace(each, on="either") for each in fact.waiting_for))
