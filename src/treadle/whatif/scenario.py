"""One replay: all that it needs, how it is run, and its results."""

import gc
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.config.load import Configuration
from treadle.model.errors import InputError
from treadle.model.settings import Settings
from treadle.model.summary import Summary
from treadle.model.workload import RecordedJob, Workload
from treadle.replay import tables
from treadle.replay.record import Progress, ReplayRecord
from treadle.replay.summary import summarise
from treadle.whatif.effects import left_out_warnings, quotas
from treadle.whatif.hardware import resource_names, unknown_resource
from treadle.whatif.queues import routes
from treadle.whatif.recorded import as_submitted, for_recorded
from treadle.words.summary import describe, left_out

if TYPE_CHECKING:
    from treadle.replay.hadoop.world import World
    from treadle.replay.native import NativeReplay

Mode = Literal["native", "yarn"]
File = str | PathLike[str]
INEXACT = "The result is not exact: under these settings, Hadoop's decisions depend on the timing of its threads."
CPUS_COUNT = (
    "native mode fits CPUs too, which Hadoop ignores under these files; "
    "a node may hold fewer containers than in YARN mode"
)


class Scenario(Struct, dict=True):
    """All that a replay needs. It can be pickled, and `replace` gives a variant that shares the parsed trace."""

    configuration: Configuration
    overrides: tuple[str, ...]
    workload: Workload
    mode: Mode | None = None  # None is YARN mode under Hadoop's files, and otherwise native
    open_queues: bool = False  # each queue that the trace names exists
    baseline: "Scenario | None" = None  # of a variant that may send jobs to other queues

    @cached_property
    def given(self) -> Settings:
        """As the files and overrides have them."""
        return self.configuration.settings(self.overrides)

    def settings(self) -> Settings:
        """As they are replayed."""
        settings = self.given
        if self.open_queues and "scheduler.create_queues" not in settings.origins:
            settings = replace(settings, scheduler=replace(settings.scheduler, create_queues=True))
        return for_recorded(settings, self.workload)

    def chosen_mode(self) -> Mode:
        hadoops = self.given.capacity or self.given.fair
        if self.mode == "yarn" and not hadoops:
            raise InputError("--mode yarn needs Hadoop's configuration; name its folder with --conf")
        return self.mode or ("yarn" if hadoops else "native")

    @cached_property
    def routes(self) -> list[str]:
        """The whole path of each job's queue, or nothing where no queue takes it."""
        settings = self.settings()
        return routes(settings, as_submitted(settings, self.workload).jobs)

    def run(self, progress: Progress = int) -> "Replay":
        settings, mode = self.settings(), self.chosen_mode()
        workload = as_submitted(settings, self.workload)
        with no_collection():
            record = _run(settings, workload, mode, progress)
        if self.baseline or any(row.state == "rejected" for row in record.jobs):
            origin = self.baseline or self
            for row, job, path in zip(record.jobs, origin.workload.jobs, origin.routes, strict=True):
                row.cohort = path or job.spec.queue
        warnings = [f"{key}: {cause}" for key, cause in unknown_resources(self)]
        return Replay(settings, workload, mode, record, [*left_out_warnings(self.given, mode), *warnings])


def _run(settings: Settings, workload: Workload, mode: Mode, progress: Progress) -> ReplayRecord:
    if mode == "native":
        from treadle.replay.native import replay_native

        return replay_native(settings, workload, progress)
    world = playback(settings, workload, "yarn", progress)
    world.run()
    firsts_ms = {row.job: row.allocated_ms for row in reversed(world.record.containers)}
    for row, job in zip(world.record.jobs, workload.jobs, strict=True):
        row.recorded, row.start_ms = job, firsts_ms.get(row)  # a job with no master starts with its first task
    return world.record


def playback(settings: Settings, workload: Workload, mode: Mode, progress: Progress = int) -> "NativeReplay | World":
    """A replay that has yet to run. It can be stopped at any moment, and asked why a job waits."""
    if mode == "native":
        from treadle.replay.native import NativeReplay

        return NativeReplay(settings, workload, progress)
    if settings.replay.site_limits or settings.replay.pauses:
        raise InputError("YARN mode has no pauses and no ceilings for single users; add --mode native")
    from treadle.replay.hadoop.run import yarn_world

    beats_ms = (settings.yarn.node_heartbeat_ms + settings.yarn.master_heartbeat_ms) // 2
    return yarn_world(settings, replace(workload, jobs=[_for_yarn(job, beats_ms) for job in workload.jobs]), progress)


@dataclass(eq=False, repr=False)
class Replay:
    """What happened. `jobs()`, `containers()` and `queues()` give rows that go straight into a data frame."""

    settings: Settings
    workload: Workload
    mode: Mode
    record: ReplayRecord
    setting_warnings: Sequence[str] = ()

    @cached_property
    def summary(self) -> Summary:
        warnings = [*self.settings.warnings, *self.setting_warnings, *self.workload.warnings]
        if self.mode == "yarn":
            warnings += (*self.settings.approximations, *_ignored_by_hadoop(self.settings, self.workload))
        elif self.settings.capacity and not self.settings.capacity.dominant:
            warnings.append(CPUS_COUNT)
        labelled = all(node.labels and node.exclusive for node in self.workload.nodes)
        if labelled and any(row.state == "stuck" and not row.recorded.spec.label for row in self.record.jobs):
            warnings.append("every node has an exclusive label, and some jobs have none; give one with replay.label")
        if self.workload.left_out:
            warnings.append(left_out(self.workload.left_out))
        with no_collection():
            summary = summarise(self.record, self.workload, self.mode, list(dict.fromkeys(warnings)))
        if found := self.workload.site_limits:
            summary = replace(summary, site_limits=replace(found, applied=self.settings.replay.site_limits))
        inexact = self.mode == "yarn" and self.settings.approximations
        return replace(summary, notes=[*summary.notes, INEXACT]) if inexact else summary

    def jobs(self) -> list[dict[str, object]]:
        return self._rows("jobs")

    def containers(self) -> list[dict[str, object]]:
        return self._rows("containers")

    def queues(self) -> list[dict[str, object]]:
        return self._rows("queues")

    def write(self, folder: File, sls: bool = False) -> None:
        """The three tables, and with `sls` also jobruntime.csv and realtimetrack.json."""
        tables.write_tables(self.record, Path(folder))
        if sls:
            from treadle.replay.sls import write_sls_output

            write_sls_output(self.record, Path(folder))

    def _rows(self, name: str) -> list[dict[str, object]]:
        columns, rows = tables.table(self.record, name, str)
        return [dict(zip(columns.split(), row, strict=True)) for row in rows]

    def __str__(self) -> str:
        return describe(self.summary)


def unknown_resources(scenario: Scenario, baseline: Scenario | None = None) -> Iterator[tuple[str, str]]:
    """The key and a message for each limit on a resource that no node or job has, unless the baseline has it too."""
    nodes = scenario.workload.nodes + (baseline.workload.nodes if baseline else [])
    known, old = resource_names(nodes), dict(quotas(baseline.settings())) if baseline else {}
    for key, quota in quotas(scenario.settings()):
        if quota != old.get(key) and quota.amounts.keys() - known:
            known |= resource_names((), scenario.workload.jobs)
            yield from ((key, unknown_resource(name, known, nodes)) for name in quota.amounts if name not in known)


def _for_yarn(job: RecordedJob, beats_ms: int) -> RecordedJob:
    """Takes the mean wait for heartbeats out of durations that include it, as YARN mode adds that wait itself."""
    if not job.heartbeats_included:
        return job
    return replace(job, durations_ms=array("q", [max(1, ms - beats_ms) for ms in job.durations_ms]))


def _ignored_by_hadoop(settings: Settings, workload: Workload) -> Iterator[str]:
    """Warnings about what the nodes and jobs have, and Hadoop under these settings silently ignores."""
    if any(node.labels for node in workload.nodes) and not (settings.capacity and settings.yarn.labels_enabled):
        cause = "yarn.node-labels.enabled is false" if settings.capacity else "the Fair scheduler has none"
        yield f"the nodes' labels are passed over, as {cause}"
    from treadle.replay.hadoop.options import options_left_out

    if options := options_left_out(workload.jobs):
        yield f"jobs' options left out, as Hadoop has none like them: {', '.join(options)}"
    sizes = {tasks.size for job in workload.jobs for stage in job.spec.stages for tasks in stage}
    listed = {kind.resource for kind in settings.yarn.resource_types}
    for name in sorted({name for size in sizes for name, _ in size.named_milli} - listed):
        yield f"jobs ask for {name}, and get none, as yarn.resource-types does not list it"


@contextmanager
def no_collection() -> Iterator[None]:
    """Pauses the garbage collector. Nearly all that a replay makes lives to its end, so it would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
