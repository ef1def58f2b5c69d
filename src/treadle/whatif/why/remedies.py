"""Tries the candidate plans, and keeps those that start the job sooner."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.scheduler.records import NEVER
from treadle.model.errors import TreadleError
from treadle.model.reasons import Reason, with_job_names
from treadle.replay.record import JobRow, ReplayRecord
from treadle.whatif.why.candidates import plans_to_avoid, plans_to_lift
from treadle.whatif.why.plans import Ladder, Plan, PlanContext
from treadle.whatif.why.trials import Trial, TrialRunner
from treadle.words.answer import Answer, Delay, Finding, Remedy
from treadle.words.reasons import cause, cost, finding, how, starts

MOST_LIFTED = 3  # blockers, in one remedy
MOST_TRIALS = 200
MOST_REMEDIES = 4  # of each group
MOST_NAMED = 3  # of the jobs that a remedy delays
LEAST_GAIN = 0.1  # of the wait that is left


class _Result(Struct):
    start_ms: int
    reasons: list[Reason]


class RemedySearch:
    """`answers` gives a fuller answer after each step, so that whoever runs out of time has the best so far."""

    def __init__(self, runner: TrialRunner, context: PlanContext, horizon_ms: int, baseline: Trial) -> None:
        self._runner = runner
        self._context = context
        self._horizon_ms = horizon_ms
        self._baseline = baseline
        self.reasons = self._baseline.reasons
        self._results: dict[frozenset[str], _Result | None] = {}
        self._hidden: dict[str, Reason] = {}
        self._found: list[tuple[frozenset[str], Remedy]] = []

    @property
    def trials(self) -> int:
        return len(self._results)

    def start_ms(self) -> int | None:
        start_ms = self._baseline.start_ms(self._horizon_ms)
        return None if start_ms == NEVER else start_ms

    def findings(self, reasons: Iterable[Reason], behind: bool = False) -> list[Finding]:
        named = (with_job_names(reason, self._shown_id) for reason in reasons)
        return [finding(reason, self._runner.settings.origins, self._runner.now_ms, behind) for reason in named]

    def _shown_id(self, job: str) -> str:
        specs = (row.recorded.spec for row in self._baseline.record.jobs)
        return next((spec.shown_id for spec in specs if spec.id == job), job)

    def answers(self, answer: Answer, first: Sequence[Ladder] = ()) -> Iterator[Answer]:
        bound_ms = self._baseline.start_ms(self._horizon_ms)
        if bound_ms <= self._runner.prompt_ms:
            return
        for _ in self._explore(Plan(), self.reasons, bound_ms, first, MOST_LIFTED):
            hidden = self.findings(self._hidden.values(), behind=True)
            yield replace(answer, blockers=answer.blockers + hidden, remedies=self._best())

    def _best(self) -> list[Remedy]:
        """The owner's, then an admin's, then those that take hardware. Among equals, the order of trying stands."""
        found = [remedy for _, remedy in self._found]
        found.sort(key=lambda each: (_group(each), max(each.start_ms, self._runner.prompt_ms), len(each.steps)))
        return [remedy for _, alike in groupby(found, _group) for remedy in islice(alike, MOST_REMEDIES)]

    def _explore(
        self, base: Plan, reasons: list[Reason], bound_ms: int, first: Sequence[Ladder], depth: int
    ) -> Iterator[None]:
        """Tries to lift each blocker and to avoid them all. Then does the same for those that lifting reveals."""
        lifts = [(reason, plans_to_lift(reason, self._context)) for reason in reasons if depth]
        for ladder in chain(first, (ladder for _, ladder in lifts), plans_to_avoid(reasons, self._context)):
            self._climb(base, ladder, bound_ms)
            yield
        for reason, ladder in lifts:
            lifted = next((each for each in self._tried(base, ladder) if _lifts(each[1], reason)), None)
            if lifted and lifted[1].start_ms > self._runner.prompt_ms:
                plan, result = lifted
                known = {cause([each]) for each in self.reasons}
                self._hidden = {cause([r]): r for r in result.reasons if cause([r]) not in known} | self._hidden
                yield from self._explore(plan, result.reasons, min(bound_ms, result.start_ms), (), depth - 1)

    def _tried(self, base: Plan, ladder: Ladder) -> Iterator[tuple[Plan, _Result]]:
        for plan in (base + rung for rung in ladder):
            if result := self._result(plan):
                yield plan, result

    def _climb(self, base: Plan, ladder: Ladder, bound_ms: int) -> None:
        """Keeps the mildest rung that helps at all, and the mildest that helps most."""
        helping: list[tuple[frozenset[str], Remedy]] = []
        for plan, result in self._tried(base, ladder):
            if self._gains(result.start_ms, bound_ms) and (remedy := self._remedy(plan, result.start_ms)):
                bound_ms = result.start_ms
                helping[1:] = [(plan.parts, remedy)]
            if bound_ms <= self._runner.prompt_ms:
                break
        for parts, remedy in helping:
            self._keep(parts, remedy)

    def _gains(self, start_ms: int, bound_ms: int) -> bool:
        left_ms = bound_ms - self._runner.now_ms
        return start_ms < (NEVER if bound_ms == NEVER else bound_ms - left_ms * LEAST_GAIN)

    def _result(self, plan: Plan) -> _Result | None:
        """None if the plan is empty, or cannot be carried out."""
        key = plan.parts
        if key not in self._results:
            if not key or self.trials >= MOST_TRIALS or (plan.resubmits and self._context.started):
                return None
            try:
                trial = self._runner.trial(plan)
            except TreadleError:
                self._results[key] = None
                return None
            by_ms = min(self._horizon_ms, self._baseline.start_ms(self._horizon_ms))
            self._results[key] = _Result(trial.start_ms(by_ms), trial.reasons)
        return self._results[key]

    def _remedy(self, plan: Plan, start_ms: int) -> Remedy | None:
        """The plan, with what it costs other jobs. None if the job would start, only to fail where it now does not."""
        baseline, trial = self._baseline, self._runner.trial(plan)
        watched_ms = self.start_ms() or start_ms  # later arrivals would not have met this job waiting
        before, after = (each.outcomes(watched_ms, self._horizon_ms) for each in (baseline, trial))
        if after[trial.job].state in ("failed", "rejected") and before[baseline.job].state != "failed":
            return None
        preempted = _preemptions(trial.record) - _preemptions(baseline.record)
        others = (_delay(before[job], after[job], job in preempted) for job in before if job != baseline.job)
        delays = sorted(filter(None, others), key=lambda delay: (not delay.preempted, -(delay.ms or NEVER)))
        guess = bool(self._runner.guessed_jobs(trial, start_ms))
        text = f"{starts(start_ms, self._runner.now_ms, guess)} {how(plan.steps)}"
        worst, admin = delays[:MOST_NAMED], any(step.admin for step in plan.steps)
        return Remedy(text, plan.steps, start_ms, len(delays), worst, cost(worst, len(delays)), admin)

    def _keep(self, parts: frozenset[str], remedy: Remedy) -> None:
        """Keeps the remedy, unless a part of it does as well. It replaces larger ones that do no better."""
        start_ms, found = remedy.start_ms, self._found
        if not any(other <= parts and each.start_ms <= start_ms for other, each in found):
            self._found = [(other, each) for other, each in found if not (parts < other and start_ms <= each.start_ms)]
            self._found.append((parts, remedy))


def _group(remedy: Remedy) -> tuple[bool, bool]:
    return remedy.admin, any(step.kind == "action" for step in remedy.steps)


def _delay(was: JobRow, now: JobRow, preempted: bool) -> Delay | None:
    by_end = was.state == "finished"
    was_ms, now_ms = (was.finish_ms, now.finish_ms) if by_end else (was.start_ms, now.start_ms)
    lost = now_ms is None or (by_end and now.state != "finished")
    late_ms = 0 if was_ms is None else None if lost else max(0, (now_ms or 0) - was_ms)
    spec = was.recorded.spec
    return Delay(spec.shown_id, spec.user, late_ms or None, preempted) if late_ms != 0 or preempted else None


def _lifts(result: _Result, reason: Reason) -> bool:
    return cause([reason]) not in [cause([each]) for each in result.reasons]


def _preemptions(record: ReplayRecord) -> Counter[str]:
    return Counter(row.job.recorded.spec.id for row in record.containers if row.outcome == "preempted")
