"""When jobs are expected to start and end: the queue is played out, with the run times that the core predicts."""

from collections.abc import Iterable, Iterator
from time import monotonic

import msgspec
from msgspec.structs import replace

from treadle.core.prediction import UNKNOWN_MS, Prediction, Predictor
from treadle.model.facts import ENDED, Fact, JobFact, RunTimeFact, TaskFact
from treadle.model.job import MASTER, JobSpec
from treadle.model.settings import Settings
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import NativeReplay
from treadle.replay.record import ReplayRecord

HORIZON_MS = 30 * 86_400_000
ENDLESS_MS = 1000 * HORIZON_MS  # for a task of which nothing says when it will end


class Forecast(msgspec.Struct):
    """By job id. A job is left out if that moment lies past the horizon, or nothing says when it is."""

    starts_ms: dict[str, int] = {}  # of the jobs that have no task running
    ends_ms: dict[str, int] = {}
    guessed: set[str] = set()  # the jobs whose times rest on a prediction, and not on time limits alone
    whole: bool = True  # or else there was no time to play it all


class Outlook:
    """A live cluster's facts, with how long each task is expected to run."""

    def __init__(self, facts: Iterable[Fact], now_ms: int) -> None:
        self.facts = list(map(_with_any_outcome, facts))
        self.endless: set[str] = set()  # of the jobs asked about, those with no time limit and no past
        self.predicted: set[str] = set()  # and those that are expected to end before any limit
        self._predictor = Predictor()
        self._predictor.restore([fact for fact in self.facts if isinstance(fact, RunTimeFact)])
        self._ran_ms: dict[str, dict[int, int]] = {}  # so far, by job and running task
        for fact in self.facts:
            if isinstance(fact, TaskFact) and fact.state == "running":
                self._ran_ms.setdefault(fact.job, {})[fact.task] = now_ms - fact.start_ms

    def jobs(self) -> list[RecordedJob]:
        live = [fact for fact in self.facts if isinstance(fact, JobFact) and fact.state not in ENDED]
        return [RecordedJob(fact.spec, fact.submit_ms, self.durations_ms(fact.spec)) for fact in live]

    def runs(self, job: str) -> bool:
        return job in self._ran_ms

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
            if task == MASTER:
                continue
            if durations_ms[task] <= ran_ms:
                durations_ms[task] = min(2 * ran_ms, longest_ms)
            if durations_ms[task] == longest_ms and not open_ended and spec.grace_ms:
                durations_ms[task] = ENDLESS_MS - 1  # it runs until it is stopped, and then uses all of its grace
        if ENDLESS_MS in durations_ms or spec.open:
            self.endless.add(spec.id)
        if min(durations_ms, default=longest_ms) < longest_ms:
            self.predicted.add(spec.id)
        return durations_ms

    def guesses_ms(self, record: ReplayRecord) -> dict[str, int]:
        """By job, the first moment in a play of these jobs at which a guess of its run time may decide something."""
        found: dict[str, int] = {}
        for row in record.containers:
            job = row.job.recorded.spec.id
            if job in self.predicted and row.outcome == "done":
                found[job] = min(found.get(job, row.released_ms), row.released_ms)
            elif job in self.endless:  # it never ends in the play, but room is reserved as if it would
                found.setdefault(job, row.allocated_ms + UNKNOWN_MS)
        return found

    def _predictions(self, spec: JobSpec) -> list[tuple[Prediction, int]]:
        groups = enumerate(tasks for stage in spec.stages for tasks in stage)
        return [(self._predictor.predict(spec, tasks, number), tasks.count) for number, tasks in groups]


def forecast(settings: Settings, facts: Iterable[Fact], now_ms: int, seconds: float) -> Forecast:
    """Plays the jobs that are live, with no new ones, for at most about so many seconds."""
    deadline_s = monotonic() + seconds
    outlook = Outlook(facts, now_ms)
    replay = NativeReplay(settings, Workload(outlook.jobs(), []), int, facts=outlook.facts, now_ms=now_ms)
    while replay.next_ms() <= now_ms + HORIZON_MS and monotonic() < deadline_s:
        replay.run(replay.next_ms())
    found = Forecast(whole=replay.next_ms() > now_ms + HORIZON_MS)
    found.guessed = set(outlook.predicted)
    guess_ms = max(now_ms + 1, min(outlook.guesses_ms(replay.record).values(), default=now_ms + ENDLESS_MS))
    for row in reversed(replay.record.containers):
        job = row.job.recorded.spec.id
        if not outlook.runs(job):
            found.starts_ms[job] = row.allocated_ms
        if row.allocated_ms >= guess_ms:
            found.guessed.add(job)
    found.ends_ms = {job.recorded.spec.id: job.finish_ms for job in replay.record.jobs if job.finish_ms is not None}
    return found


def forecast_in_worker(settings: Settings, now_ms: int, seconds: float, lines: bytes) -> Iterator[Forecast]:
    yield forecast(settings, msgspec.json.Decoder(Fact).decode_lines(lines), now_ms, seconds)


def _with_any_outcome(fact: Fact) -> Fact:
    """How a job will end is unknown, so each is taken to end as those that wait for it need."""
    if not isinstance(fact, JobFact) or not fact.waiting_for:
        return fact
    return replace(fact, waiting_for=tuple(replace(each, on="either") for each in fact.waiting_for))
