"""Files of any known format, into one workload."""

from collections.abc import Sequence
from pathlib import Path

from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.settings.replay import ReplaySettings
from treadle.model.workload import Workload
from treadle.traces.intake import Intake
from treadle.traces.readers import sls
from treadle.traces.source import Source


def read_workload(
    paths: Sequence[Path], nodes: str | Path | None, settings: ReplaySettings, *, strict: bool = False
) -> Workload:
    intake = Intake(settings, strict)
    for path in [*paths, *([Path(nodes)] if nodes else [])]:
        source = Source(path)
        with source.blamed():
            sls.read(source, intake)
    hosts = {place.host: place.rack or DEFAULT_RACK for place in intake.places.values() if place.host}
    cluster = list(intake.nodes.values()) or [NodeSpec(host, settings.node_size, rack) for host, rack in hosts.items()]
    return Workload(sorted(intake.jobs, key=lambda job: job.submit_ms), cluster)
