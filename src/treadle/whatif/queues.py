"""Which queue each job is in, and where its jobs go when a queue is moved or renamed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from treadle.core.policies.choice import make_policy
from treadle.core.scheduler.paths import lineage, whole_path
from treadle.core.scheduler.policy import ClusterTotals
from treadle.model.errors import InputError, Refused, nearest_hint
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Settings
from treadle.model.workload import RecordedJob, Workload
from treadle.traces.partitions import Partitions
from treadle.words.text import counted


def routes(settings: Settings, jobs: Iterable[RecordedJob]) -> list[str]:
    """The whole path of each job's queue, or nothing where no queue takes it."""
    policy, known, paths = make_policy(settings, ClusterTotals()), dict[object, str](), []
    for spec in (job.spec for job in jobs):
        sender = (spec.queue, spec.user, spec.groups, spec.name, spec.label)
        if sender not in known:
            try:
                known[sender] = policy.route(replace(spec, master=None))  # no node is known here to hold a master
            except Refused:
                known[sender] = ""
        paths.append(known[sender])
    return paths


def leaves(paths: Iterable[str]) -> list[str]:
    listed = list(paths)
    parents = {parent for path in listed for parent in lineage(path)[1:]}
    return [path for path in listed if path not in parents]


def declared_leaves(settings: Settings) -> list[str]:
    return leaves(status.queue for status in make_policy(settings, ClusterTotals()).queues())


def declared_order(settings: Settings) -> list[str]:
    """Hadoop's leaves, in the order of its files. Treadle's own policy heeds neither names nor order."""
    if settings.fair:
        return leaves(settings.fair.queues)
    return declared_leaves(settings) if settings.capacity else []


def mappings_of(settings: Settings) -> object:
    """All that sends jobs to queues under Hadoop's files."""
    if settings.capacity:
        return "capacity", settings.capacity.mappings, settings.capacity.mappings_override
    return ("fair", settings.fair.rules) if settings.fair else None


def check_moves(settings: Settings, jobs: Sequence[RecordedJob], queues: Mapping[str, str]) -> None:
    """Refuses a move to a queue that does not exist."""
    sent = moved([job for job in jobs if job.spec.id in queues], queues)
    taken = {job.spec.queue for job, path in zip(sent, routes(settings, sent), strict=True) if path}
    current = declared_leaves(settings)
    for name in sorted(set(queues.values()) - taken):
        if not queues_named(name, current):
            raise InputError(f"there is no queue {name}{nearest_hint(whole_path(name), current)}")


def renames(before: Sequence[str], after: Sequence[str]) -> dict[str, str]:
    """Pairs each leaf that has gone with a new one: the only one of that name, else under that parent, else at all."""
    found: dict[str, str] = {}
    for part in (slice(2, 3), slice(0, 1), slice(0)):
        alike: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, paths in enumerate(({*before} - {*after} - {*found}, {*after} - {*before} - {*found.values()})):
            for path in sorted(paths):
                alike[path.rpartition(".")[part]][side].append(path)
        found.update((old[0], new[0]) for old, new in alike.values() if len(old) == len(new) == 1)
    return found


def moved(jobs: Iterable[RecordedJob], queues: Mapping[str, str], nodes: Iterable[NodeSpec] = ()) -> list[RecordedJob]:
    """`queues` has the new one, by job."""
    partitions = Partitions(nodes)
    return [
        replace(job, spec=partitions.moved(job.spec, queues[job.spec.id])) if job.spec.id in queues else job
        for job in jobs
    ]


def read_move(text: str, jobs: Sequence[RecordedJob], paths: Sequence[str]) -> dict[str, str]:
    """From FROM:TO and the jobs' routes, the new queue by job."""
    source, _, target = map(str.strip, text.partition(":"))
    if not (source and target):
        raise InputError("write it as FROM:TO, with the names of two queues")
    queues = [path or whole_path(job.spec.queue) for job, path in zip(jobs, paths, strict=True)]
    source = queue_named(source, sorted(set(queues)))
    return {job.spec.id: target for job, queue in zip(jobs, queues, strict=True) if queue == source}


def with_current_queues(settings: Settings, workload: Workload) -> Workload:
    """Moves the jobs of each queue that no longer exists to the queue that most likely took its place."""
    current, lost = declared_leaves(settings), defaultdict[str, list[RecordedJob]](list)
    for job, path in zip(workload.jobs, routes(settings, workload.jobs), strict=True):
        if not path and whole_path(job.spec.queue) not in current:
            lost[job.spec.queue].append(job)
    successors = {old: _successor(old, jobs, current, workload.jobs) for old, jobs in lost.items()}
    warnings = [
        f"there is no queue {old} now, so its {counted(len(lost[old]), 'job')} went to {new}; name another with --move"
        for old, new in successors.items()
    ]
    queues = {job.spec.id: successors[old] for old, jobs in lost.items() for job in jobs}
    return replace(workload, jobs=moved(workload.jobs, queues), warnings=workload.warnings + warnings)


def _successor(old: str, own: list[RecordedJob], current: list[str], jobs: list[RecordedJob]) -> str:
    """Prefers a queue with the same last name, then one that was unused until then, then the one its users moved to."""
    users, last_ms = {job.spec.user for job in own}, own[-1].submit_ms
    older = {job.spec.queue for job in jobs if job.submit_ms < last_ms}
    used = Counter(job.spec.queue for job in jobs if job.submit_ms >= last_ms and job.spec.user in users)
    name = old.rpartition(".")[2]
    return max(
        current, key=lambda path: (path.endswith(f".{name}"), path not in older, used[path], path != "root.default")
    )


def queues_named(name: str, paths: Collection[str]) -> list[str]:
    return [name] if name in paths else [path for path in paths if path.endswith(f".{name}")]


def queue_named(name: str, paths: Collection[str]) -> str:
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
