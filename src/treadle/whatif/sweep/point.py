"""One replay of a sweep. `treadle sweep --json` prints these values."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.model.summary import Summary
from treadle.whatif.diff import Diff
from treadle.whatif.measures import Goal
from treadle.words.text import counted


class Point(Struct, frozen=True):
    changes: tuple[str, ...]
    met: bool | None  # None without goals
    missed: list[str]
    summary: Summary
    diff: Diff

    @property
    def name(self) -> str:
        return " and ".join(self.changes)

    def values(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for key, _, value in (change.partition("=") for change in self.changes):
            found[key] = f"{found[key]} and {value}" if key in found else value
        return found


def judged(
    changes: tuple[str, ...], diff: Diff, summary: Summary, goals: Sequence[Goal], baseline: Summary | None
) -> Point:
    if not goals or baseline is None:
        return Point(changes, None, [], summary, diff)
    states = summary.overall.states
    missed = [f"{counted(states[state], 'job')} {state}" for state in ("rejected", "stuck") if states[state]]
    # Some jobs fail on any cluster, as when they outrun their time limits.
    if (more := states["failed"] - baseline.overall.states["failed"]) > 0:
        missed.append(f"{counted(more, 'more job')} failed")
    missed += [miss for goal in goals for miss in goal.misses(summary, baseline)]
    return Point(changes, not missed, missed, summary, diff)
