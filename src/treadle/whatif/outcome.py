"""What a worker sends back of one replay: enough to compare it job by job, and to draw it."""

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.summary import Summary
from treadle.replay.summary import summarise
from treadle.whatif.causes import waited_by_queue
from treadle.whatif.scenario import Replay, Scenario

DRAWN_STEPS = 240


class Fate(Struct, frozen=True, gc=False):
    job: str
    user: str
    queue: str
    state: str
    message: str
    submit_ms: int
    start_ms: int | None
    finish_ms: int | None

    @property
    def wait_ms(self) -> int | None:
        return None if self.start_ms is None else self.start_ms - self.submit_ms

    @property
    def turnaround_ms(self) -> int | None:
        return self.finish_ms - self.submit_ms if self.state == "finished" and self.finish_ms is not None else None


class Outcome(Struct, frozen=True):
    summary: Summary
    fates: list[Fate]  # in the workload's order
    waited_ms: dict[str, dict[str, int]] | None = None  # by queue and cause


def outcome_of(replay: Replay) -> Outcome:
    fates = [
        Fate(spec.id, spec.user, row.queue, row.state, row.message, row.recorded.submit_ms, row.start_ms, row.finish_ms)
        for row in replay.record.jobs
        for spec in [row.recorded.spec]
    ]
    return Outcome(replay.summary, fates)


def in_detail(replay: Replay) -> Outcome:
    """With what only a report shows. Finding the causes takes a second replay."""
    outcome = outcome_of(replay)
    timeline = summarise(replay.record, replay.workload, replay.mode, [], DRAWN_STEPS).timeline
    summary = replace(outcome.summary, timeline=timeline)
    return replace(outcome, summary=summary, waited_ms=waited_by_queue(replay))


def play(scenario: Scenario) -> Outcome:
    return outcome_of(scenario.run())


def play_in_detail(scenario: Scenario) -> Outcome:
    return in_detail(scenario.run())
