"""Counts the GPU-hours of each project, and holds back or demotes the jobs of one that has spent its budget."""

from typing import Final, Literal

from treadle.core.changed_facts import ChangedFacts
from treadle.core.jobs.lifecycles import LiveJob
from treadle.core.jobs.tasks import TaskGroup
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.model.facts import SpendingFact
from treadle.model.months import HOUR_MS, LAST_MONTH, by_month, month_of, month_start_ms
from treadle.model.reasons import OverBudget
from treadle.model.resources import GPU, MILLI
from treadle.model.settings.scheduler import ProjectSettings
from treadle.model.status import ProjectStatus

GPU_HOUR: Final = MILLI * HOUR_MS  # spending is counted in thousandths of a GPU times milliseconds
_PERIOD_MONTHS: Final = {"month": 1, "quarter": 3, "year": 12, "ever": LAST_MONTH}


class ProjectBudget:
    """One project's spending. Its times are the calendar's, and between changes it grows in a straight line."""

    def __init__(self, settings: ProjectSettings) -> None:
        self.settings = settings
        self.limit: int | None = None if settings.gpu_hours is None else round(settings.gpu_hours * GPU_HOUR)
        self.demotes: bool = settings.over_budget == "preemptible"
        self.is_spent = False  # as of the last review
        self.by_month: dict[int, int] = {}  # of the containers that have ended
        self.renews_ms = 0  # the end of the present period, once `spent` has been called
        self._start_ms = 0
        self._held: dict[int, tuple[int, int]] = {}  # by serial: a container's GPUs, and its start
        self._rate = 0  # their sum
        self._offset = 0  # the period's spending is this, plus the rate times the time

    def spent(self, now_ms: int) -> int:
        """In the period that holds this moment."""
        if not self._start_ms <= now_ms < self.renews_ms:
            length = _PERIOD_MONTHS[self.settings.period]
            first: int = min(month_of(now_ms), LAST_MONTH - 1) // length * length
            self._start_ms = month_start_ms(first)
            self.renews_ms = month_start_ms(first + length) if first + length < LAST_MONTH else NEVER
            self._offset = sum([spent for month, spent in self.by_month.items() if first <= month < first + length])
            self._offset -= sum([milli * max(start_ms, self._start_ms) for milli, start_ms in self._held.values()])
        return self._offset + self._rate * now_ms

    def hold(self, serial: int, milli: int, start_ms: int) -> None:
        if serial not in self._held:
            self._held[serial] = (milli, start_ms)
            self._rate += milli
            self._offset -= milli * max(start_ms, self._start_ms)

    def release(self, serial: int, end_ms: int) -> None:
        milli, start_ms = self._held.pop(serial)
        self._rate -= milli
        self._offset += milli * max(end_ms, self._start_ms)
        for month, from_ms, until_ms in by_month(start_ms, end_ms):
            self.by_month[month] = self.by_month.get(month, 0) + milli * (until_ms - from_ms)

    def due_ms(self) -> int:
        """When it may next run out, or renew."""
        if not self.limit or not (self.is_spent or self._rate):
            return NEVER
        return self.renews_ms if self.is_spent else min(self.renews_ms, -((self._offset - self.limit) // self._rate))


class Budgets:
    """Every project that a job names is counted, so that a budget that is set later knows what was spent before it."""

    def __init__(
        self, scheduler: Scheduler, settings: dict[str, ProjectSettings], journal: ChangedFacts, epoch_ms: int
    ) -> None:
        self._scheduler = scheduler
        self._journal = journal
        self._epoch_ms = epoch_ms
        self._listed = list(settings)
        self._projects = {name: ProjectBudget(each) for name, each in settings.items()}
        self.limited = {name: budget for name, budget in self._projects.items() if budget.limit is not None}

    def _of(self, project: str) -> ProjectBudget:
        if project not in self._projects:
            self._projects[project] = ProjectBudget(ProjectSettings())
        return self._projects[project]

    def restore(self, fact: SpendingFact) -> None:
        self._of(fact.key).by_month = dict(fact.by_month)

    def hold(self, project: str, container: NodeContainer) -> None:
        if milli := container.size.get(GPU):
            self._of(project).hold(container.serial, milli, self._epoch_ms + container.granted_ms)

    def release(self, project: str, container: NodeContainer, ago_ms: int) -> None:
        if container.size.get(GPU):
            budget, end_ms = self._projects[project], max(container.granted_ms, self._scheduler.cluster.now_ms - ago_ms)
            budget.release(container.serial, self._epoch_ms + end_ms)
            if self._journal.kept:
                self._journal.write(SpendingFact(project, budget.by_month.copy()))

    def review(self) -> set[str]:
        """The projects whose budgets have run out or come back. Their jobs must pass through `apply` again."""
        now_ms, changed = self._epoch_ms + self._scheduler.cluster.now_ms, set()
        for name, budget in self.limited.items():
            if budget.is_spent != (budget.spent(now_ms) >= (budget.limit or 0)):
                budget.is_spent = not budget.is_spent
                changed.add(name)
        return changed

    def apply(self, job: LiveJob) -> None:
        """Only tasks with GPUs spend the budget, so a job with none goes on as usual."""
        budget = self.limited.get(job.project)
        if budget is None:
            return
        if not budget.demotes:
            job.out_of_budget = budget.is_spent and any(_takes_gpus(group) for group in job.all_groups())
        elif not job.spec.preemptible:
            for group in job.all_groups():
                self._scheduler.set_preemptible(group.request, budget.is_spent and _takes_gpus(group))

    def wake_ms(self) -> int:
        return self._on_own_clock(min([budget.due_ms() for budget in self.limited.values()]))

    def _on_own_clock(self, calendar_ms: int) -> int:
        return calendar_ms if calendar_ms == NEVER else calendar_ms - self._epoch_ms

    def why(self, job: LiveJob) -> OverBudget | None:
        over = self.overspent(job.project)
        return over if over is not None and any(_takes_gpus(group) for group in job.all_groups()) else None

    def overspent(self, project: str) -> OverBudget | None:
        budget = self.limited.get(project)
        if budget is None or not budget.is_spent:
            return None
        status = self._status(project, self._scheduler.cluster.now_ms)
        hours = status.spent_gpu_hours, status.budget_gpu_hours or 0.0
        return OverBudget(project, hours[0], hours[1], budget.demotes, status.renews_ms)

    def statuses(self, now_ms: int) -> list[ProjectStatus]:
        return [self._status(name, now_ms) for name in self._listed]

    def _status(self, project: str, now_ms: int) -> ProjectStatus:
        budget = self._projects[project]
        settings, hours = budget.settings, budget.spent(self._epoch_ms + now_ms) / GPU_HOUR
        renews_ms = self._on_own_clock(budget.renews_ms) if budget.limit and budget.renews_ms < NEVER else None
        state: Literal["open", "wait", "preemptible"] = settings.over_budget if budget.is_spent else "open"
        return ProjectStatus(project, settings.members, settings.period, hours, settings.gpu_hours, renews_ms, state)


def _takes_gpus(group: TaskGroup) -> bool:
    return group.request.size.get(GPU) > 0 or "devices" in group.tasks.whole
