"""What projects had spent of their budgets when a replay begins."""

from collections import Counter

from treadle.core.jobs.projects import charged_to
from treadle.model.facts import SpendingFact
from treadle.model.settings import Settings
from treadle.model.workload import Workload


def earlier_spending(settings: Settings, workload: Workload) -> list[SpendingFact]:
    months: dict[str, Counter[int]] = {fact.key: Counter(fact.by_month) for fact in workload.spent}
    for use in workload.skipped_use:
        if project := charged_to(use.owner, settings):
            months.setdefault(project, Counter()).update(use.by_month)
    return [SpendingFact(project, dict(spent)) for project, spent in months.items()]
