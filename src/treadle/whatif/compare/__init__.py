"""One trace, replayed as it was and with changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import asdict

from treadle.model.errors import InputError
from treadle.model.summary import Summary
from treadle.whatif.changes import plain_changes
from treadle.whatif.compare.differences import VariantResult, variant_result
from treadle.whatif.compare.words import describe
from treadle.whatif.measures import read_goals
from treadle.whatif.outcome import Outcome, play_all
from treadle.whatif.scenario import Scenario
from treadle.whatif.variant import Variant, read_variant
from treadle.whatif.workers import Progress


class ComparisonJson(Struct):
    passed: bool
    variants: list[VariantResult]
    baseline: Summary


@dataclass(eq=False, repr=False)
class Comparison:
    """`differences()` and `jobs()` give rows that go straight into a data frame."""

    scenario: Scenario
    variants: list[Variant]  # the baseline comes first, here and in `outcomes`
    outcomes: list[Outcome]
    results: list[VariantResult]  # one for each variant but the baseline

    @property
    def passed(self) -> bool:
        """Whether every variant meets every goal."""
        return not any(each.missed for each in self.results)

    def differences(self) -> list[dict[str, object]]:
        return [{"variant": each.variant} | asdict(row) for each in self.results for row in each.differences]

    def jobs(self) -> list[dict[str, object]]:
        return [
            {"variant": variant.name} | asdict(job) | {"wait_ms": job.wait_ms, "turnaround_ms": job.turnaround_ms}
            for variant, outcome in zip(self.variants, self.outcomes, strict=True)
            for job in outcome.jobs
        ]

    def __str__(self) -> str:
        return describe(self.outcomes[0].summary, self.results)


def compare(
    scenario: Scenario,
    *variants: str | Sequence[str],
    goals: str | Sequence[str] = (),
    workers: int | None = None,
    detailed: bool = False,
    files: bool = True,
    progress: Progress = max,
) -> Comparison:
    """Each variant is a change or a list of them. With `detailed`, a report needs no further replay."""
    if not isinstance(scenario, Scenario):
        raise InputError("compare takes what load_scenario returns, and not a file's name")
    if not variants:
        raise InputError("there is nothing to compare; name a change, such as --with nodes=+2")
    wanted = read_goals(goals)
    changes = [list(plain_changes([each] if isinstance(each, str) else each)) for each in variants]
    if not all(changes):
        raise InputError("a variant has no change; write one like nodes=+2 or queues.lab.weight=2")
    read = [Variant(), *(read_variant(scenario, each, files) for each in changes)]
    outcomes = play_all(scenario, read, detailed, workers, progress)
    for goal in wanted:
        goal.check(outcomes[0].summary)
    results = [
        variant_result(variant, outcomes[0], outcome, scenario.workload.jobs, wanted)
        for variant, outcome in zip(read[1:], outcomes[1:], strict=True)
    ]
    return Comparison(scenario, read, outcomes, results)
