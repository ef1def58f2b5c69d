"""One replay, from files to results."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.config.load import load_settings
from treadle.model.errors import InputError
from treadle.model.settings import Settings
from treadle.model.workload import Workload
from treadle.replay.record import Progress, Record
from treadle.traces.load import read_workload


def load(
    traces: Sequence[Path], nodes: str | None, conf: Sequence[Path], overrides: Sequence[str], groups: Path | None
) -> tuple[Settings, Workload]:
    settings = load_settings(conf, overrides, groups)
    if not conf:
        settings = replace(settings, scheduler=replace(settings.scheduler, create_queues=True))
    return settings, read_workload(traces, nodes, settings.replay)


def run(settings: Settings, workload: Workload, mode: str | None, progress: Progress) -> Record:
    hadoops = settings.capacity or settings.fair
    if mode == "native" or not (mode or hadoops):
        from treadle.replay.native import replay_native

        return replay_native(settings, workload, progress)
    if not hadoops:
        raise InputError("--mode yarn needs Hadoop's configuration; name its folder with --conf")
    from treadle.replay.yarn.run import replay_yarn

    return replay_yarn(settings, workload, progress)
