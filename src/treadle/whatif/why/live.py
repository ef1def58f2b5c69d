"""Why a job of a live cluster waits. This runs in a worker, on a copy of the manager's facts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.config.load import load_settings
from treadle.core.events import KillJob
from treadle.core.scheduler.records import NEVER
from treadle.model.errors import Refused, TreadleError
from treadle.model.facts import AttributesFact, Fact, NodeFact
from treadle.model.job import JobSpec
from treadle.model.settings import Settings
from treadle.model.workload import RecordedJob
from treadle.whatif.forecast import HORIZON_MS, Outlook
from treadle.whatif.queues import leaves
from treadle.whatif.why.plans import Ladder, Permissions, Plan, PlanContext, admin_command, machine_action
from treadle.whatif.why.remedies import RemedySearch
from treadle.whatif.why.trials import ReadSettings, RebuildingRunner
from treadle.words.amounts import duration
from treadle.words.answer import Answer
from treadle.words.reasons import starts

_SCHEDULING = ("scheduler", "queues", "projects", "groups", "yarn", "capacity", "fair")
_BASIS = (
    "Times assume that no new job arrives, and that a task runs as long as others like it did, or to its limit. "
    "One that has already run longer is guessed to be half done."
)


def answers(
    settings: Settings, answer: Answer, draft: JobSpec | None, permissions: Permissions, lines: bytes
) -> Iterator[Answer]:
    """Adds to what the manager could say by itself. `lines` are its facts, and those of jobs that a draft awaits."""
    now_ms, source = answer.at_ms, settings.source
    outlook = Outlook(msgspec.json.Decoder(Fact).decode_lines(lines), now_ms)
    facts, jobs = outlook.facts, outlook.jobs()
    jobs += [RecordedJob(draft, now_ms, outlook.durations_ms(draft))] if draft else []
    job = next(each for each in jobs if each.spec.id == answer.job)

    def read(overrides: Sequence[str]) -> Settings:
        groups = Path(source.groups) if source.groups else None
        return load_settings(list(map(Path, source.paths)), [*source.overrides, *overrides], groups)

    runner = RebuildingRunner(settings, read, job, now_ms, facts, jobs, outlook)
    baseline = runner.trial(Plan())
    row = next(each for each in baseline.record.jobs if each.recorded is job)
    if row.state == "rejected":
        raise Refused(row.message)
    started = not draft and row.start_ms is not None
    others = [each.spec.priority or 0 for each in jobs if each is not job]
    queues = leaves(status.queue for status in baseline.record.queues)
    context = PlanContext(
        "draft" if draft else "live",
        settings,
        job.spec,
        row.queue,
        now_ms,
        _nodes(facts),
        queues,
        max(others, default=0),
        started or permissions.releaser != "owner",  # a job from a backup may have run since
        outlook.usual_ms(job.spec),
        permissions,
    )
    search = RemedySearch(runner, context, now_ms + HORIZON_MS, baseline)
    if draft:
        if row.start_ms == now_ms and not search.reasons:
            yield replace(answer, headline=f"It would start now, in queue {row.queue}.", start_ms=now_ms)
            return
        what = "Some of its tasks would start now, and the rest" if row.start_ms == now_ms else "It would"
        blockers = search.findings(search.reasons)
        answer = replace(answer, headline=f"{what} wait in queue {row.queue}.", blockers=blockers)
        yield answer

    reloading, notes = _unread_edits(settings, read)
    start_ms = search.start_ms()
    running = [each.recorded for each in baseline.record.jobs if each.start_ms is not None and each.finish_ms is None]
    endless = [each.spec.id for each in running if each.spec.id in outlook.endless]
    if start_ms is not None:
        guessed = runner.guessed_jobs(baseline, start_ms)
        estimate = f"{'its next task' if started else 'it'} {starts(start_ms, now_ms, bool(guessed))}"
        if guessed:
            estimate += f", but that rests on a guess of how long {_named(guessed, jobs)} will run, not on a time limit"
    elif endless and (answer.job in endless or _would_start_if_all_ended(outlook.endless, runner)):
        estimate = (
            f"no start can be foreseen; nothing says when {_named(endless, jobs)} will end, as a time limit would"
        )
    else:
        estimate = f"it does not start in the next {duration(HORIZON_MS)}"
    answer = replace(answer, start_ms=start_ms, estimate=estimate, notes=[*answer.notes, *notes, _BASIS])
    yield answer
    yield from search.answers(answer, reloading)


def _named(ids: list[str], jobs: list[RecordedJob]) -> str:
    shown = {each.spec.id: each.spec.shown_id for each in jobs}
    return f"job{'s' * (len(ids) > 1)} {', '.join(shown[each] for each in ids[:5])}{' and others' * (len(ids) > 5)}"


def _would_start_if_all_ended(endless: set[str], runner: RebuildingRunner) -> bool:
    """Those that still wait go too, or the next of them would take the room for ever."""
    others = (each.spec for each in runner.jobs if each is not runner.job)
    kills = [KillJob(spec.id) for spec in others if spec.id in endless and not spec.held]
    return runner.trial(machine_action("", *kills)).start_ms(runner.now_ms + HORIZON_MS) != NEVER


def _unread_edits(settings: Settings, read: ReadSettings) -> tuple[list[Ladder], list[str]]:
    """Proposes `treadle reload`, with a note, if the files were edited since the manager read them."""
    try:
        on_disk = read(())
    except (TreadleError, OSError) as error:
        return [], [f"No setting was tried, as the files have been edited and `treadle reload` would fail: {error}"]
    if all(getattr(on_disk, section) == getattr(settings, section) for section in _SCHEDULING):
        return [], []
    return [[admin_command(["reload"]) + Plan(reloads=True)]], [
        "The settings' files have been edited since the manager read them."
    ]


def _nodes(facts: list[Fact]) -> list[NodeFact]:
    """Each with all of its attributes, so that a copy of it is its match."""
    attributes = {fact.key: fact.attributes for fact in facts if isinstance(fact, AttributesFact)}
    nodes = [fact for fact in facts if isinstance(fact, NodeFact)]
    return [replace(node, spec=replace(node.spec, attributes=attributes.get(node.key, ()))) for node in nodes]
