"""Tries the ideas, and keeps those that start the job sooner."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.scheduler.records import NEVER
from treadle.model.errors import TreadleError
from treadle.model.reasons import Reason
from treadle.replay.record import JobRow, Record
from treadle.whatif.why.ideas import Ladder, Scene, easing, lifting
from treadle.whatif.why.trials import Bench, Plan, Trial
from treadle.words.answer import Answer, Delay, Remedy, Step
from treadle.words.waiting import cause, cost, finding, means, starts

MOST_LIFTED = 3  # blockers, in one remedy
MOST_TRIALS = 100
MOST_REMEDIES = 6
MOST_NAMED = 3  # of the jobs that a remedy delays
LEAST_GAIN = 0.1  # of the wait that is left


class _Result(Struct):
    start_ms: int
    reasons: list[Reason]


class Search:
    """`answers` gives a fuller answer after each step, so that whoever runs out of time has the best so far."""

    def __init__(self, bench: Bench, scene: Scene, horizon_ms: int, baseline: Trial) -> None:
        self._bench = bench
        self._scene = scene
        self._horizon_ms = horizon_ms
        self._baseline = baseline
        self.reasons = self._baseline.reasons
        self._results: dict[frozenset[Step], _Result] = {}
        self._hidden: dict[str, Reason] = {}
        self._found: list[tuple[frozenset[str], Remedy]] = []

    @property
    def trials(self) -> int:
        return len(self._results)

    def start_ms(self) -> int | None:
        start_ms = self._baseline.start_ms(self._horizon_ms)
        return None if start_ms == NEVER else start_ms

    def answers(self, answer: Answer, first: Sequence[Ladder] = ()) -> Iterator[Answer]:
        origins, now_ms = self._bench.settings.origins, self._bench.now_ms
        bound_ms = self._baseline.start_ms(self._horizon_ms)
        if bound_ms <= self._bench.prompt_ms:
            return
        for _ in self._explore(Plan(), self.reasons, bound_ms, first, MOST_LIFTED):
            hidden = [finding(reason, origins, now_ms, behind=True) for reason in self._hidden.values()]
            found = sorted((remedy for _, remedy in self._found), key=self._merit)
            yield replace(answer, blockers=answer.blockers + hidden, remedies=found[:MOST_REMEDIES])

    def _merit(self, remedy: Remedy) -> tuple[int, bool, int]:
        """Among equals, the order of trying stands, which begins with the blockers themselves."""
        buys = any(step.kind == "action" for step in remedy.steps)
        return max(remedy.start_ms, self._bench.prompt_ms), buys, len(remedy.steps)

    def _explore(
        self, base: Plan, reasons: list[Reason], bound_ms: int, first: Sequence[Ladder], depth: int
    ) -> Iterator[None]:
        """Lifts each blocker and goes on to what lies behind it; then tries the ways round."""
        for ladder in first:
            yield from self._climb(base, ladder, bound_ms)
        for reason in reasons if depth else ():
            for ladder in filter(None, lifting(reason, self._scene)):
                yield from self._climb(base, ladder, bound_ms)
                lifted = next(
                    ((plan, result) for plan, result in self._tried(base, ladder) if _lifts(result, reason)), None
                )
                if lifted and lifted[1].start_ms > self._bench.prompt_ms:
                    plan, result = lifted
                    known = {cause([each]) for each in self.reasons}
                    self._hidden = {cause([r]): r for r in result.reasons if cause([r]) not in known} | self._hidden
                    yield from self._explore(plan, result.reasons, min(bound_ms, result.start_ms), (), depth - 1)
        for ladder in easing(reasons, self._scene):
            yield from self._climb(base, ladder, bound_ms)

    def _tried(self, base: Plan, ladder: Ladder) -> Iterator[tuple[Plan, _Result]]:
        for plan in (base + rung for rung in ladder):
            if result := self._result(plan):
                yield plan, result

    def _climb(self, base: Plan, ladder: Ladder, bound_ms: int) -> Iterator[None]:
        """Keeps the mildest rung that helps at all, and the mildest that helps most."""
        helping: list[tuple[Plan, int]] = []
        for plan, result in self._tried(base, ladder):
            if self._gains(result.start_ms, bound_ms):
                bound_ms = result.start_ms
                helping[1:] = [(plan, bound_ms)]
            if bound_ms <= self._bench.prompt_ms:
                break
        for plan, start_ms in helping:
            self._keep(plan, start_ms)
        yield

    def _gains(self, start_ms: int, bound_ms: int) -> bool:
        left_ms = bound_ms - self._bench.now_ms
        return start_ms < (NEVER if bound_ms == NEVER else bound_ms - left_ms * LEAST_GAIN)

    def _result(self, plan: Plan) -> _Result | None:
        """None if the plan is empty, or cannot be carried out."""
        key = frozenset(plan.steps)
        if key not in self._results:
            if not key or self.trials >= MOST_TRIALS or (plan.edits and self._scene.started):
                return None
            try:
                trial = self._bench.trial(plan)
            except TreadleError:
                return None
            by_ms = min(self._horizon_ms, self._baseline.start_ms(self._horizon_ms))
            self._results[key] = _Result(trial.start_ms(by_ms), trial.reasons)
        return self._results[key]

    def _keep(self, plan: Plan, start_ms: int) -> None:
        """Unless a part of the plan does as well by itself. It takes the place of any plan that it does so for."""
        parts = frozenset(step.text for step in plan.steps)
        if any(other <= parts and remedy.start_ms <= start_ms for other, remedy in self._found):
            return
        trial = self._bench.trial(plan)
        watched_ms = self.start_ms() or start_ms  # later arrivals would not have met this job waiting
        before, after = (each.outcomes(watched_ms, self._horizon_ms) for each in (self._baseline, trial))
        if after[trial.job].state in ("failed", "rejected") and before[self._baseline.job].state != "failed":
            return
        preempted = _preemptions(trial.record) - _preemptions(self._baseline.record)
        others = (_delay(before[job], after[job], job in preempted) for job in before if job != self._baseline.job)
        delays = sorted(filter(None, others), key=lambda delay: (not delay.preempted, -(delay.ms or NEVER)))
        text = f"{starts(start_ms, self._bench.now_ms)} {means(plan.steps)}"
        worst = delays[:MOST_NAMED]
        self._found = [
            (other, each) for other, each in self._found if not (parts < other and start_ms <= each.start_ms)
        ]
        self._found.append((parts, Remedy(text, plan.steps, start_ms, len(delays), worst, cost(worst, len(delays)))))


def _delay(was: JobRow, now: JobRow, preempted: bool) -> Delay | None:
    by_end = was.state == "finished"
    was_ms, now_ms = (was.finish_ms, now.finish_ms) if by_end else (was.start_ms, now.start_ms)
    lost = now_ms is None or (by_end and now.state != "finished")
    late_ms = 0 if was_ms is None else None if lost else max(0, (now_ms or 0) - was_ms)
    spec = was.recorded.spec
    return Delay(spec.id, spec.user, late_ms or None, preempted) if late_ms != 0 or preempted else None


def _lifts(result: _Result, reason: Reason) -> bool:
    return cause([reason]) not in [cause([each]) for each in result.reasons]


def _preemptions(record: Record) -> Counter[str]:
    return Counter(row.job.recorded.spec.id for row in record.containers if row.outcome == "preempted")
