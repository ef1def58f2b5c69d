"""Anonymises a workload: each name becomes its kind and a number, such as user1."""

from msgspec.structs import replace

from treadle.model.devices import Device
from treadle.model.job import Place, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.workload import RecordedJob, Workload

_KINDS = ("task", "map", "reduce", "am", "stream")
_TYPES = ("", "mapreduce", "spark", "tez", "yarn", "stream", "dag")
LOST = "constraints and attributes are left out, as they hold names"


def anonymised(workload: Workload) -> Workload:
    """Dates go too. Sizes, times from the start, and the names of resources and of device models stay."""
    names = _Names()
    named = any(node.attributes for node in workload.nodes)
    named |= any(tasks.placement for job in workload.jobs for _, tasks, _ in job.groups())
    nodes = list(map(names.node, workload.nodes))
    return Workload(list(map(names.job, workload.jobs)), nodes, warnings=[LOST] * named)


class _Names:
    """Numbers the names of each kind, in order of first appearance."""

    def __init__(self) -> None:
        self.by_kind: dict[str, dict[str, str]] = {}

    def of(self, kind: str, name: str, kept: tuple[str, ...] = ("",)) -> str:
        known = self.by_kind.setdefault(kind, {})
        return name if name in kept else known.setdefault(name, f"{kind}{len(known) + 1}")

    def rack(self, rack: str) -> str:
        return rack and "/" + self.of("rack", rack)

    def job(self, job: RecordedJob) -> RecordedJob:
        spec = job.spec
        renamed = replace(
            spec,
            id=self.of("job", spec.id),
            stages=tuple(tuple(map(self.tasks, stage)) for stage in spec.stages),
            user=self.of("user", spec.user),
            queue=".".join(self.of("queue", part, ("", "root", "default")) for part in spec.queue.split(".")),
            name="",
            project=self.of("project", spec.project),
            type=self.of("type", spec.type.lower(), _TYPES),
            groups=spec.groups and tuple(self.of("group", group) for group in spec.groups),
            label=self.of("label", spec.label),
            master_label=self.of("label", spec.master_label),
            after=tuple(replace(each, job=self.of("job", each.job)) for each in spec.after),
        )
        return replace(job, spec=renamed)

    def tasks(self, tasks: Tasks) -> Tasks:
        places = tuple(Place(self.of("node", place.host), self.rack(place.rack)) for place in tasks.places)
        kind, label = self.of("kind", tasks.kind, _KINDS), self.of("label", tasks.task_label)
        return replace(tasks, kind=kind, places=places, placement=None, task_label=label)

    def node(self, node: NodeSpec) -> NodeSpec:
        ids = {device.id: str(number) for number, device in enumerate(node.devices)}
        devices = tuple(
            Device(
                each.kind,
                ids[each.id],
                numa_node=each.numa_node,
                healthy=each.healthy,
                model=each.model,
                memory_mib=each.memory_mib,
                links={ids[peer]: score for peer, score in each.links.items() if peer in ids},
            )
            for each in node.devices
        )
        labels = tuple(self.of("label", label) for label in node.labels)
        return NodeSpec(
            self.of("node", node.name), node.resources, self.rack(node.rack), devices, (), labels, node.exclusive
        )
