"""Jobs and nodes in the JSON of Hadoop's Scheduler Load Simulator."""

from typing import Any

import msgspec
from msgspec import Raw

from treadle.model.jobs import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.units import parse_amount
from treadle.traces.intake import Batch, Draft, Intake
from treadle.traces.source import Source

_decode = msgspec.json.Decoder().decode
_decode_task = msgspec.json.Decoder(dict[str, Any]).decode


def read(source: Source, intake: Intake) -> None:
    for raw in source.values(dict[str, Raw]):
        tasks = msgspec.json.decode(raw.pop("job.tasks", b"[]"), type=list[Raw])
        keys = {key: _decode(value) for key, value in raw.items()}
        if "rack" in keys:
            for node in keys["nodes"]:
                if name := node.pop("node", None):
                    labels = node.pop("labels", "")
                    intake.add_node(
                        NodeSpec(
                            name,
                            _size(node, "", intake.settings.node_size),
                            "/" + keys["rack"].lstrip("/"),
                            labels=tuple(l.split("(")[0].strip() for l in labels.split(",") if l),
                            exclusive="exclusive=false" not in labels.split(",")[0],
                        )
                    )
        else:
            _job(keys, tasks, intake)


def _job(keys: dict[str, Any], tasks: list[Raw], intake: Intake) -> None:
    style = keys.pop("am.type", None) or keys.pop("yarn.sls.am.type", "mapreduce")
    draft = Draft(
        str(keys.get("job.id", len(intake.jobs))),
        keys.get("job.start.ms", 0),
        type=style,
        user=keys.get("job.user", "default"),
        queue=keys.get("job.queue.name", "default"),
        label=keys.get("job.label.expression") or intake.settings.label,
        priority=keys.get("job.priority"),
        master=_size(keys, "am.", intake.settings.master_size),
    )
    batches: dict[object, Batch] = {}
    for raw in tasks:
        task = _decode_task(raw)
        span_ms = task.pop("container.end.ms", 0) - task.pop("container.start.ms", 0)
        duration_ms = task.pop("container.duration.ms", span_ms)
        place, count = intake.place(task.pop("container.host", None)), task.pop("count", 1)
        task.pop("container.allocation.id", None)
        key = tuple(task.items())
        if key not in batches:
            kind = task.pop("container.type", "map")
            task = {
                k: v
                for k, v in task.items()
                if k not in ("container.priority", "container.execution.type", "container.request.delay")
            }
            size = _size(task, "container.", intake.settings.container_size)
            batches[key] = draft.batch(
                Tasks(0, size, kind, REDUCE_PRIORITY if kind == "reduce" else MAP_PRIORITY), kind == "reduce"
            )
        batches[key].add(duration_ms, place, None, max(1, count))
    intake.add_job(draft.job())


def _size(keys: dict[str, Any], prefix: str, default: Resources) -> Resources:
    given = (
        parse_amount(key.removeprefix(prefix), str(value)) for key, value in keys.items() if key.startswith(prefix)
    )
    return Resources.of(default.amounts() | dict(given))
