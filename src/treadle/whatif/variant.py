"""Changes to a scenario. Each is written `key=value`, and is the same in compare, sweep and why."""

from collections.abc import Sequence
from math import isfinite
from pathlib import Path
from typing import cast, get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE
from treadle.config.load import Configuration
from treadle.core.scheduler.policies import make_policy
from treadle.core.scheduler.policy import Cluster, Policy
from treadle.model.errors import InputError, Refused, nearest_hint
from treadle.model.jobs import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.workload import RecordedJob
from treadle.whatif.resizing import resized
from treadle.whatif.scenario import Mode, Scenario

LOADS = (0.001, 1000)
_OWN_KEYS = ("conf", "nodes", "move", "load", "mode")


class Variant(Struct):
    """Changes whose files have been read, so that a worker on another machine needs none."""

    changes: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    configuration: Configuration | None = None
    nodes: list[NodeSpec] | None = None
    moves: dict[str, str] = {}  # the new queue, by job
    load: float = 1
    mode: Mode | None = None
    warnings: list[str] = []  # about its files of nodes

    @property
    def name(self) -> str:
        return " and ".join(self.changes) or "baseline"

    def of(self, baseline: Scenario) -> Scenario:
        jobs = baseline.workload.jobs
        if self.moves or self.load != 1:
            jobs = [self._changed(job) for job in jobs]
        nodes, warnings = self.nodes or baseline.workload.nodes, baseline.workload.warnings + self.warnings
        return replace(
            baseline,
            configuration=self.configuration or baseline.configuration,
            overrides=baseline.overrides + self.overrides,
            workload=replace(baseline.workload, jobs=jobs, nodes=nodes, warnings=warnings),
            mode=self.mode or baseline.mode,
            open_queues=baseline.open_queues and not self.configuration,
        )

    def _changed(self, job: RecordedJob) -> RecordedJob:
        earlier_ms = job.submit_ms - round(job.submit_ms / self.load)
        return replace(
            job,
            spec=replace(job.spec, queue=self.moves[job.spec.id]) if job.spec.id in self.moves else job.spec,
            submit_ms=job.submit_ms - earlier_ms,
            recorded_start_ms=None if job.recorded_start_ms is None else job.recorded_start_ms - earlier_ms,
            recorded_finish_ms=None if job.recorded_finish_ms is None else job.recorded_finish_ms - earlier_ms,
        )


def read_variant(baseline: Scenario, changes: Sequence[str], files: bool = True) -> Variant:
    """Checks the changes, alone and together. Without `files`, those that would read one are refused."""
    variant = Variant(tuple(changes))
    paths: list[Path] = []
    for change in changes:
        key, equals, value = map(str.strip, change.partition("="))
        try:
            if not (key and equals):
                raise InputError(f"a change is SETTING=VALUE, or sets one of {', '.join(_OWN_KEYS)}")
            if key in _OWN_KEYS and not value.strip("+- "):
                raise InputError("the value is missing")
            if key == "conf":
                if not files:
                    raise InputError("files cannot be named here")
                paths.append(Path(value).expanduser())
            else:
                _read_change(variant, baseline, key, value, files)
        except InputError as error:
            raise InputError(error.cause, change, error.place) from None
    if paths:
        variant.configuration = Configuration(paths)
        variant.configuration.groups = baseline.configuration.groups
    try:
        if variant.overrides or paths:
            _check_settings(replace(variant, load=1).of(baseline), baseline)
    except InputError as error:
        in_the_change = error.file == COMMAND_LINE.file and len(changes) == 1 and not paths
        raise InputError(error.cause if in_the_change else str(error), f"with {variant.name}") from None
    return variant


def _check_settings(changed: Scenario, baseline: Scenario) -> None:
    """A misspelt queue would be made, and the change would then seem to have no effect."""
    settings = changed.settings()
    if changed.configuration is baseline.configuration and (new := settings.queues.keys() - baseline.settings().queues):
        policy = make_policy(settings, Cluster())
        senders = {(job.spec.queue, job.spec.user): job.spec for job in changed.workload.jobs}
        used = sorted({_queue_of(spec, policy) for spec in senders.values()})
        for path in sorted(new):
            if not any(f"{queue}.".startswith(f"{path}.") for queue in used):
                raise InputError(f"no job is in a queue {path}{nearest_hint(path, used)}")


def _read_change(variant: Variant, baseline: Scenario, key: str, value: str, files: bool) -> None:
    if key == "nodes":
        nodes = variant.nodes or baseline.workload.nodes
        variant.nodes = resized(nodes, value, baseline.settings().replay, files, variant.warnings.append)
    elif key == "move":
        variant.moves |= _moves(baseline, value)
    elif key == "load":
        variant.load = _load(value, baseline.workload.jobs)
    elif key == "mode":
        if value not in get_args(Mode):
            raise InputError("the modes are native and yarn")
        variant.mode = cast(Mode, value)
    elif "." not in key and (hint := nearest_hint(key, _OWN_KEYS)):
        raise InputError(f"there is no such change{hint}")
    elif key.startswith("replay.") and key != "replay.remap":
        raise InputError("this governs how the trace is read, and it is read once; give it with --set")
    else:
        variant.overrides += (f"{key}={value}",)


def _load(text: str, jobs: list[RecordedJob]) -> float:
    try:
        load = float(text[:-1]) / 100 if text.endswith("%") else float(text.removesuffix("x"))
    except ValueError:
        load = 0
    if not (isfinite(load) and LOADS[0] <= load <= LOADS[1]) or text.startswith("+"):
        raise InputError(f"write the load as a factor from {LOADS[0]} to {LOADS[1]}, such as 1.5")
    if jobs[0].submit_ms == jobs[-1].submit_ms:
        raise InputError("load changes how fast jobs arrive, and these all arrive at once")
    return load


def _moves(baseline: Scenario, text: str) -> dict[str, str]:
    source, _, target = map(str.strip, text.partition(":"))
    if not (source and target):
        raise InputError("write it as move=FROM:TO, with the names of two queues")
    policy = make_policy(baseline.settings(), Cluster())
    queues = {job.spec.id: _queue_of(job.spec, policy) for job in baseline.workload.jobs}
    source = queue_named(source, sorted(set(queues.values())))
    return {job: target for job, queue in queues.items() if queue == source}


def _queue_of(spec: JobSpec, policy: Policy) -> str:
    try:
        return policy.route(spec)
    except Refused:
        return spec.queue


def queues_named(name: str, paths: Sequence[str]) -> list[str]:
    return [name] if name in paths else [path for path in paths if path.endswith(f".{name}")]


def queue_named(name: str, paths: Sequence[str]) -> str:
    """Of the queues that have jobs, the one with this path or the only one whose path ends so."""
    found = queues_named(name, paths)
    if len(found) > 1:
        raise InputError(f"{name} could be {' or '.join(found)}")
    if not found and (inside := [path for path in paths if f".{name}." in f".{path}"]):
        raise InputError(f"{name} is a parent; name a queue in it, such as {inside[0]}")
    if not found:
        raise InputError(
            f"no job is in a queue {name}{nearest_hint(name, paths) or nearest_hint(f'root.{name}', paths)}"
        )
    return found[0]
