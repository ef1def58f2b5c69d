"""What a queue, or one user within a queue, holds and may hold."""

from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.records import Application
from treadle.model.reasons import JOBS, Limited, LimitScope
from treadle.model.resources import Quota, Resources


class UsageAccount:
    """Present and past use, with the limits on it."""

    def __init__(self, path: str, user: str | None, maximum: Quota | None, max_jobs: int | None) -> None:
        self.path = path
        self.user = user
        self.quota = maximum
        self.max_jobs = max_jobs
        self.set_by_name: list[str] = []  # the limits that are this user's own
        self.maximum: dict[str, int] = {}  # the quota, on today's cluster
        self.used = ResourceSum()
        self.masters = ResourceSum()
        self.led: dict[Application, None] = {}  # the jobs whose masters run
        self.running_jobs = 0
        self.past_share = 0.0  # a moving average of its dominant share, as of `past_ms`
        self.past_ms = 0

    def memo_key(self) -> str:
        return f"use\n{self.path}" if self.user is None else f"use\n{self.path}\n{self.user}"

    def resize(self, total: Resources) -> None:
        self.maximum = self.quota.of(total) if self.quota else {}

    def past(self, total: ResourceSum, now_ms: int, half_life_ms: int) -> float:
        kept = 0.5 ** (float(max(0, now_ms - self.past_ms)) / float(half_life_ms))
        return float(self.past_share * kept + self.used.dominant_share(total) * (1.0 - kept))

    def limit(self, size: ResourceSum, starts_job: bool) -> Limited | None:
        if starts_job and self.max_jobs is not None and self.running_jobs >= self.max_jobs:
            return self._limited("max_running_jobs", JOBS, self.running_jobs, 1, self.max_jobs)
        for resource, most in self.maximum.items():
            asked = size.get(resource)
            if asked and self.used.get(resource) + asked > most:
                return self._limited("maximum", resource, self.used.get(resource), asked, most)
        return None

    def master_limit(self, app: Application, size: ResourceSum, whole: dict[str, int], share: float) -> Limited | None:
        """Masters get only a share of the whole, and leave room under a maximum for any one of their tasks."""
        if not self.led:
            return None
        scope: LimitScope = "masters" if self.user is None else "user's masters"
        for resource, most in whole.items():
            used, asked = self.masters.get(resource), size.get(resource)
            setting, room = "scheduler.master_share", int(most * share)
            if asked and resource in self.maximum:
                beside = most - max([_largest_task(job, resource) for job in [app, *self.led]])
                if beside < room:
                    setting, room = self.setting("maximum"), beside
            if asked and used + asked > room:
                return Limited(scope, self.user or self.path, setting, resource, used, asked, max(room, 0))
        return None

    def setting(self, key: str) -> str:
        if key in self.set_by_name:
            return f"queues.{self.path}.{key}_by_user.{self.user}"
        return f"queues.{self.path}.{'' if self.user is None else 'user_'}{key}"

    def _limited(self, key: str, resource: str, used: int, asked: int, limit: int) -> Limited:
        if self.user is None:
            return Limited("queue", self.path, self.setting(key), resource, used, asked, limit)
        return Limited("user", self.user, self.setting(key), resource, used, asked, limit)


def _largest_task(app: Application, resource: str) -> int:
    return max([0, *[amount_of(tasks.size).get(resource) for stage in app.spec.stages for tasks in stage]])
