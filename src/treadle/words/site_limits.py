"""What a record suggests of its site, for a person to read."""

from collections.abc import Iterator

from treadle.model.summary import Summary
from treadle.model.workload import UserCeiling
from treadle.words.amounts import amount, duration
from treadle.words.text import counted

MOST_CEILINGS = 3  # --json has them all


def suggestions(summary: Summary) -> Iterator[str]:
    if not (found := summary.site_limits):
        return
    yield "The record suggests " + ("(applied)" if found.applied else "(not applied; add --site-limits)")
    for ceiling in found.ceilings[:MOST_CEILINGS]:
        waited = f"{counted(ceiling.held_jobs, 'job')} waited there beside free room"
        yield f"  {ceiling.user} was held to {_most(ceiling)} at once: {waited}."
    if others := found.ceilings[MOST_CEILINGS:]:
        yield f"  Ceilings for {counted(len(others), 'more user')}; --json has them all."
    if found.pauses:
        longest = max(found.pauses, key=lambda pause: pause.end_ms - pause.start_ms)
        total = duration(sum(pause.end_ms - pause.start_ms for pause in found.pauses))
        yield (
            f"  Nothing started on an idle cluster in {counted(len(found.pauses), 'period')}, {total} in all. "
            f"The longest, {duration(longest.end_ms - longest.start_ms)}, begins {duration(longest.start_ms)} in."
        )


def in_brief(summary: Summary) -> Iterator[str]:
    """For a comparison or a report, whose reader may never see the summary."""
    if found := summary.site_limits:
        what = f"{counted(len(found.ceilings), 'ceiling')} for users and {counted(len(found.pauses), 'pause')}"
        remedy = "they are applied" if found.applied else "add --site-limits to apply them"
        yield f"The recorded waits suggest {what}; {remedy}."


def _most(ceiling: UserCeiling) -> str:
    jobs = [counted(ceiling.running_jobs, "job")] if ceiling.running_jobs else []
    return " and ".join(jobs + [amount(name, most) for name, most in ceiling.amounts.items()])
