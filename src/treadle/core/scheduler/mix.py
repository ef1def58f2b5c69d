"""The mix of tasks with devices that has been seen so far, from which packing learns."""

from typing import Final

from treadle.core.scheduler.nodes import Kind, Space
from treadle.core.scheduler.waste import Sample, Waste
from treadle.model.facts import MemoFact

TOPIC: Final = "mix"
MAX_TASKS: Final = 50_000  # past either of these, counts are halved, so that the mix follows the workload
MAX_SORTS: Final = 2000


class Mix:
    """Tables are made from a snapshot of the counts, which is renewed whenever those have grown by a quarter."""

    def __init__(self) -> None:
        self.version = 0  # rises when the tables change
        self._counts: dict[str, int] = {}  # by memo key
        self._snapshot: dict[str, int] = {}
        self._total = 0
        self._snapshot_total = 0
        self._changed: dict[str, None] = {}
        self._models: dict[str, dict[str, int]] = {}
        self._tables: dict[str, Waste] = {}

    def see(self, resource: str, sample: Sample) -> None:
        figures = f"{sample.milli} {sample.cpu_milli} {sample.memory_mib}"
        key = "\n".join([TOPIC, resource, figures, *sample.models])
        self._counts[key] = self._counts.get(key, 0) + sample.count
        self._total += sample.count
        self._changed[key] = None
        if self._total * 4 < self._snapshot_total * 5:
            return
        self._changed.update(dict.fromkeys(self._counts))
        while self._total > MAX_TASKS or len(self._counts) > MAX_SORTS:
            self._counts = {key: count // 2 for key, count in self._counts.items() if count > 1}
            self._total = sum(self._counts.values())
        self._snapshot, self._snapshot_total = self._counts.copy(), self._total
        self._forget_tables()

    def count_models(self, models: dict[str, dict[str, int]]) -> None:
        """Takes the cluster's devices, by resource and model."""
        if models != self._models:
            self._models = models
            self._forget_tables()

    def table(self, resource: str) -> Waste:
        table = self._tables.get(resource)
        if table is None:
            table = Waste(resource, self._samples(resource), self._models.get(resource, {}))
            self._tables[resource] = table
        return table

    def waste(self, kind: Kind, space: Space) -> float:
        waste = 0.0
        for resource in kind.with_units:
            waste += self.table(resource).of(kind, space)
        return waste

    def take_memos(self) -> list[MemoFact]:
        memos = [MemoFact(key, (self._counts.get(key, 0), self._snapshot.get(key, 0))) for key in self._changed]
        self._changed.clear()
        return memos

    def recall(self, memo: MemoFact) -> None:
        count, in_snapshot = int(memo.figures[0]), int(memo.figures[1])
        if memo.key.startswith(TOPIC + "\n") and count:
            self._counts[memo.key], self._snapshot[memo.key] = count, in_snapshot
            self._total += count
            self._snapshot_total += in_snapshot
            self._forget_tables()

    def _forget_tables(self) -> None:
        self.version += 1
        self._tables.clear()

    def _samples(self, resource: str) -> list[Sample]:
        samples = []
        for key, count in sorted(self._snapshot.items()):
            _, of, figures, *models = key.split("\n")
            if of == resource and count:
                milli, cpu_milli, memory_mib = map(int, figures.split())
                samples.append(Sample(milli, cpu_milli, memory_mib, models, count))
        return samples
