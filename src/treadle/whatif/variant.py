"""Changes to a scenario. Each is written `key=value`, and is the same in compare, sweep and why."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast, get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE
from treadle.config.load import Configuration
from treadle.model.errors import InputError, blaming, nearest_hint
from treadle.model.nodes import NodeSpec
from treadle.model.workload import RecordedJob
from treadle.whatif.changes import OWN_KEYS
from treadle.whatif.diff import Diff, check_overrides, settings_diff, unused_names
from treadle.whatif.effects import engines_for, why_unplayed
from treadle.whatif.hardware import Hardware, resized
from treadle.whatif.queues import (
    check_moves,
    declared_leaves,
    declared_order,
    mappings_of,
    moved,
    read_move,
    renames,
    routes,
)
from treadle.whatif.scenario import Mode, Scenario, unknown_resources

LOADS = (0.001, 1000)


class Variant(Struct):
    """Changes whose files have been read, so that a worker on another machine needs none."""

    changes: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    configuration: Configuration | None = None
    open_queues: bool | None = None
    nodes: list[NodeSpec] | None = None
    moves: dict[str, str] = {}  # the new queue, by job
    load: float = 1
    mode: Mode | None = None
    warnings: list[str] = []  # about its files of nodes
    diff: Diff | None = None  # `read_variant` always gives one

    @property
    def name(self) -> str:
        return " and ".join(self.changes) or "baseline"

    def of(self, baseline: Scenario) -> Scenario:
        jobs = baseline.workload.jobs
        jobs = moved(jobs, self.moves, self.nodes or baseline.workload.nodes) if self.moves else jobs
        jobs = jobs if self.load == 1 else [self._loaded(job) for job in jobs]
        nodes, warnings = self.nodes or baseline.workload.nodes, baseline.workload.warnings + self.warnings
        return replace(
            baseline,
            configuration=self.configuration or baseline.configuration,
            overrides=baseline.overrides + self.overrides,
            workload=replace(baseline.workload, jobs=jobs, nodes=nodes, warnings=warnings),
            mode=self.mode or baseline.mode,
            open_queues=baseline.open_queues if self.open_queues is None else self.open_queues,
            baseline=baseline if self.overrides or self.configuration or self.moves else None,
        )

    def _loaded(self, job: RecordedJob) -> RecordedJob:
        earlier_ms = job.submit_ms - round(job.submit_ms / self.load)
        return replace(
            job,
            submit_ms=job.submit_ms - earlier_ms,
            recorded_start_ms=None if job.recorded_start_ms is None else job.recorded_start_ms - earlier_ms,
            recorded_finish_ms=None if job.recorded_finish_ms is None else job.recorded_finish_ms - earlier_ms,
        )


def read_variant(baseline: Scenario, changes: Sequence[str], files: bool = True) -> Variant:
    """Checks the changes, alone and together. Without `files`, those that would read one are refused."""
    variant = Variant(tuple(changes))
    confs: list[str] = []
    for change in changes:
        key, equals, value = map(str.strip, change.partition("="))
        with blaming(change):
            if not (key and equals):
                raise InputError(f"a change is SETTING=VALUE, or sets one of {', '.join(OWN_KEYS)}")
            if key in OWN_KEYS and not value.strip("+- "):
                raise InputError("the value is missing")
            if key != "conf":
                _read_change(variant, baseline, key, value, files)
            elif files or value == "none":
                confs.append(value)
            else:
                raise InputError("files cannot be named here")
    if confs:
        _read_files(variant, baseline, confs)
    before = Hardware.of(baseline.workload.nodes)
    variant.diff = Diff(before, Hardware.of(variant.nodes) if variant.nodes else before)
    try:
        if variant.overrides or confs or variant.mode:
            variant.diff = _checked(variant, baseline, variant.diff)
        if variant.moves and any(change.startswith("move") for change in changes):
            check_moves(variant.of(baseline).settings(), baseline.workload.jobs, variant.moves)
    except InputError as error:
        if error.file != COMMAND_LINE.file or confs:
            raise InputError(str(error), f"with {variant.name}") from None
        raise InputError(error.cause, f"with {variant.name}", error.place * (len(changes) > 1)) from None
    return variant


def _read_files(variant: Variant, baseline: Scenario, confs: list[str]) -> None:
    """Each file replaces its counterpart in the baseline. With `none`, all of the baseline's are dropped first."""
    under = baseline.configuration
    if "none" in confs:
        under = Configuration()
        under.groups = baseline.configuration.groups
    edited = variant.configuration = under.edited([Path(conf).expanduser() for conf in confs if conf != "none"])
    has_queues = edited.hadoop or any(name.lower() == "queues" for layer in edited.layers for name in layer.values)
    variant.open_queues = (baseline.open_queues or "none" in confs) and not has_queues


def _checked(variant: Variant, baseline: Scenario, diff: Diff) -> Diff:
    """Refuses changes that the replay would ignore or misapply, and adds the settings that differ to the diff."""
    changed = replace(variant, load=1).of(baseline)
    played, unplayed = settings_diff(baseline, changed)
    check_overrides(baseline, changed, unplayed)
    for key, cause in unknown_resources(changed, baseline):
        raise InputError(cause, COMMAND_LINE.file if not variant.configuration else "", key)
    _check_not_overridden(variant, baseline, changed)
    renamed = _follow_renames(variant, baseline, changed) if variant.configuration and not baseline.open_queues else {}
    _check_mappings(baseline, changed, renamed)
    for cause in unused_names(replace(variant, load=1).of(baseline), baseline):
        if variant.configuration is None:
            raise InputError(cause)
        variant.warnings.append(cause)
    for key, cause in unplayed.items():
        # A file that changes only what is not played would pass every goal.
        if variant.configuration is None or not (played or key.partition(".")[0] in ("manager", "node")):
            raise InputError(f"{key} cannot affect this replay, as {cause}")
    old, new = (declared_order(side.given) for side in (baseline, changed))
    ties_differ = bool(old and new) and [path for path in new if path in old or path in renamed.values()] != old
    return replace(diff, settings=played, left_out=list(unplayed), renamed=renamed, ties_differ=ties_differ)


def _check_not_overridden(variant: Variant, baseline: Scenario, changed: Scenario) -> None:
    """Refuses an edit that the baseline's `--set` overrides, as it would look harmless."""
    if variant.configuration is None or not baseline.overrides:
        return
    try:
        edits, _ = settings_diff(replace(baseline, overrides=()), replace(changed, overrides=()))
    except InputError:  # the files hold only together with the overrides
        return
    for key in {each.key for each in edits} - {each.key for each in settings_diff(baseline, changed)[0]}:
        if changed.given.origins.get(key) == COMMAND_LINE:
            raise InputError(f"the edit of {key} cannot affect this replay, as --set overrides it")


def _check_mappings(baseline: Scenario, changed: Scenario, renamed: dict[str, str]) -> None:
    """Recorded jobs stay in the queues that they ran in, unless the mappings are applied again."""
    old, new = baseline.given, changed.given
    if not baseline.workload.placed or new.replay.remap or mappings_of(old) == mappings_of(new):
        return
    if (old.capacity and new.capacity) or (old.fair and new.fair):  # or it is the policy that is in question
        was, now = (routes(side, baseline.workload.jobs) for side in (old, new))
        if not renamed or any(
            after not in ("", renamed.get(before, before)) for before, after in zip(was, now, strict=True)
        ):
            raise InputError("it changes the queue mappings, and recorded jobs keep their queues; add --remap")


def _follow_renames(variant: Variant, baseline: Scenario, changed: Scenario) -> dict[str, str]:
    """Moves the jobs of each queue that the new files have renamed. Gives the new names, by the old."""
    found = renames(declared_leaves(baseline.settings()), declared_leaves(changed.settings()))
    followed = {}
    for job, old, new in zip(baseline.workload.jobs, baseline.routes, changed.routes, strict=True) if found else ():
        left_to_rules = job.spec.queue in ("", "default") and new not in ("", old)
        if old in found and job.spec.id not in variant.moves and not (left_to_rules and new != found[old]):
            variant.moves[job.spec.id] = followed[old] = found[old]
    return followed


def _read_change(variant: Variant, baseline: Scenario, key: str, value: str, files: bool) -> None:
    if key == "nodes":
        nodes, reading = variant.nodes or baseline.workload.nodes, baseline.settings().replay
        variant.nodes = resized(replace(baseline.workload, nodes=nodes), value, reading, files, variant.warnings.append)
    elif key == "move":
        variant.moves |= read_move(value, baseline.workload.jobs, baseline.routes)
    elif key == "load":
        variant.load = _load(value, baseline.workload.jobs)
    elif key == "mode":
        if value not in get_args(Mode):
            raise InputError("the modes are native and yarn")
        variant.mode = cast(Mode, value)
    elif "." not in key and (hint := nearest_hint(key, OWN_KEYS)):
        raise InputError(f"there is no such change{hint}")
    elif key.startswith("replay.") and not engines_for(key):
        raise InputError(why_unplayed(key, "share"))
    else:
        variant.overrides += (f"{key}={value}",)


def _load(text: str, jobs: list[RecordedJob]) -> float:
    try:
        load = float(text[:-1]) / 100 if text.endswith("%") else float(text.removesuffix("x"))
    except ValueError:
        load = 0
    if not LOADS[0] <= load <= LOADS[1] or text.startswith("+"):
        raise InputError(f"write the load as a factor from {LOADS[0]} to {LOADS[1]}, such as 1.5")
    if jobs[0].submit_ms == jobs[-1].submit_ms:
        raise InputError("load changes how fast jobs arrive, and these all arrive at once")
    return load
