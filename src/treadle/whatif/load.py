"""Reads traces, nodes and settings into a scenario, and checks them together."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE
from treadle.config.load import Configuration
from treadle.model.errors import InputError, blaming
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.traces.load import ReadProgress, read_workload
from treadle.whatif.diff import check_overrides, settings_diff, unused_names
from treadle.whatif.hardware import check_described, is_description
from treadle.whatif.queues import check_moves, moved, read_move, with_current_queues
from treadle.whatif.scenario import File, Mode, Replay, Scenario, no_collection, unknown_resources

RUNNING_SETTINGS = "The settings are those that the manager ran when it gave this history. Give others with --conf."


def load_scenario(
    *traces: File,
    nodes: File | int | None = None,
    conf: File | Sequence[File] = (),
    overrides: str | Sequence[str] = (),
    groups: File | None = None,
    mode: Mode | None = None,
    moves: Sequence[str] = (),
    strict: bool = False,
    format: str | None = None,
    start: str | None = None,
    end: str | None = None,
    progress: ReadProgress | None = None,
) -> Scenario:
    """Reads files or folders once, for `compare`, `sweep` and `why`."""
    if mode not in (None, "native", "yarn"):
        raise InputError(f"{mode!r} is not a mode; use native or yarn")
    nodes = str(nodes) if isinstance(nodes, int) else nodes
    overrides = [overrides] if isinstance(overrides, str) else overrides
    configuration = Configuration(_paths(conf), Path(groups) if groups else None)
    try:
        reading = configuration.settings(overrides).replay
    except InputError:
        if conf:
            raise
        # The others may be meant for the settings that a history brings with it.
        reading = configuration.settings([each for each in overrides if each.lower().startswith("replay.")]).replay
    place = nodes if nodes is None or isinstance(nodes, str) else Path(nodes)
    with no_collection():
        workload = read_workload(
            _paths(traces), place, reading, strict=strict, format=format, start=start, end=end, progress=progress
        )
    scenario = Scenario(configuration, tuple(overrides), workload, mode, open_queues=not conf)
    if workload.snapshot is not None and not conf:
        running = Configuration.from_snapshot(workload.snapshot)
        running.groups = configuration.groups or running.groups
        scenario = Scenario(running, tuple(overrides), workload, mode or "native")
        workload.notes.append(RUNNING_SETTINGS)
    elif not conf and any(job.spec.queue for job in workload.jobs):
        workload.notes.append("The queues have default settings, and not the cluster's. Give those with --conf.")
    if isinstance(nodes, str) and is_description(nodes):
        declared = Resources.of({kind.resource: 1 for kind in scenario.given.yarn.resource_types})
        with blaming("--nodes"):
            check_described(workload.nodes, workload.jobs, [NodeSpec("", declared)])
    for move in [moves] if isinstance(moves, str) else moves:
        with blaming(f"--move {move}"):
            queues = read_move(move, scenario.workload.jobs, scenario.routes)
            check_moves(scenario.settings(), scenario.workload.jobs, queues)
        jobs = moved(scenario.workload.jobs, queues, workload.nodes)
        scenario = replace(scenario, workload=replace(workload, jobs=jobs))
    if workload.snapshot is not None:
        scenario = replace(scenario, workload=with_current_queues(scenario.settings(), scenario.workload))
    _check(scenario)
    return scenario


def _check(scenario: Scenario) -> None:
    """Refuses a replay that could never end, and overrides that it would ignore."""
    for spec in (job.spec for job in scenario.workload.jobs):
        if spec.service and spec.lifetime_ms is None:
            raise InputError(f"job {spec.id} is a service with no lifetime, so its replay would never end")
    if not scenario.overrides:
        return
    scenario.settings()
    plain = replace(scenario, overrides=(), mode=scenario.chosen_mode())
    try:
        plain.chosen_mode()
    except InputError:  # the files hold only together with the overrides
        plain = Scenario(Configuration(), (), scenario.workload)
    with blaming(COMMAND_LINE.file):
        check_overrides(plain, scenario, settings_diff(plain, scenario)[1], reading=True)
    for key, cause in unknown_resources(scenario, plain):
        raise InputError(cause, COMMAND_LINE.file, key)
    scenario.workload.warnings += [f"{COMMAND_LINE.file}: {cause}" for cause in unused_names(scenario, plain)]


def replay_trace(*traces: File, **options: Any) -> Replay:
    """Replays files or folders as `treadle replay` does. The options are those of `load_scenario`."""
    return load_scenario(*traces, **options).run()


def _paths(given: File | Sequence[File]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | PathLike) else list(map(Path, given))
