"""One trace, replayed as it was and with changes."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from treadle.model.errors import InputError
from treadle.model.summary import Summary
from treadle.whatif.compare.contrast import Contrast, contrast
from treadle.whatif.compare.words import describe
from treadle.whatif.measures import read_goals
from treadle.whatif.outcome import Outcome, play, play_in_detail
from treadle.whatif.scenario import Scenario
from treadle.whatif.variant import Variant, plain_changes, read_variant
from treadle.whatif.workers import Progress, hired


class ComparisonJson(Struct):
    passed: bool
    variants: list[Contrast]
    baseline: Summary


class Comparison:
    """`differences()` and `jobs()` give rows that go straight into a data frame."""

    def __init__(self, scenario: Scenario, variants: list[Variant], outcomes: list[Outcome], contrasts: list[Contrast]):
        self.scenario = scenario
        self.variants = variants  # the baseline comes first, here and in `outcomes`
        self.outcomes = outcomes
        self.contrasts = contrasts

    @property
    def passed(self) -> bool:
        """Whether every variant meets every goal."""
        return not any(each.missed for each in self.contrasts)

    def differences(self) -> list[dict[str, object]]:
        return [{"variant": each.variant} | asdict(row) for each in self.contrasts for row in each.differences]

    def jobs(self) -> list[dict[str, object]]:
        return [
            {"variant": variant.name} | asdict(fate) | {"wait_ms": fate.wait_ms, "turnaround_ms": fate.turnaround_ms}
            for variant, outcome in zip(self.variants, self.outcomes, strict=True)
            for fate in outcome.fates
        ]

    def __str__(self) -> str:
        return describe(self.outcomes[0].summary, self.contrasts)


def compare(
    scenario: Scenario,
    *variants: str | Sequence[str],
    goals: str | Sequence[str] = (),
    workers: int | None = None,
    detailed: bool = False,
    files: bool = True,
    progress: Progress = max,
) -> Comparison:
    """Each variant is a change or a list of them. `detailed` gathers at once what a report would replay again for."""
    if not isinstance(scenario, Scenario):
        raise InputError("compare takes what load_scenario returns, and not a file's name")
    if not variants:
        raise InputError("there is nothing to compare; name a change, such as --with nodes=+2")
    wanted = read_goals(goals)
    changes = [list(plain_changes([each] if isinstance(each, str) else each)) for each in variants]
    if not all(changes):
        raise InputError("a variant has no change; write one like nodes=+2 or queues.lab.weight=2")
    read = [Variant(), *(read_variant(scenario, each, files) for each in changes)]
    done: dict[int, Outcome] = {}
    with hired(scenario, workers) as crew:
        progress(0, len(read))
        for index, outcome in crew.run(play_in_detail if detailed else play, read):
            done[index] = outcome
            progress(len(done), len(read))
    outcomes = [done[index] for index in range(len(read))]
    for goal in wanted:
        goal.check(outcomes[0].summary)
    contrasts = [
        contrast(variant, outcomes[0], outcome, scenario.workload.jobs, wanted)
        for variant, outcome in zip(read[1:], outcomes[1:], strict=True)
    ]
    return Comparison(scenario, read, outcomes, contrasts)
