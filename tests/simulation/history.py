"""What was asked of the cluster, what was done to it, and what it said. With the tasks' own notes, all the evidence."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.clock import timeline
from treadle.protocol.client import Submit


@dataclass
class Job:
    """Of requests, it keeps those that were not refused, with when they were sent. A lost answer is no refusal."""

    user: str
    request: Submit
    submitted: float
    id: str = ""
    accepted: float = math.inf
    kills: list = field(default_factory=list)
    retries: list = field(default_factory=list)
    releases: list = field(default_factory=list)
    limits: list = field(default_factory=list)  # (when, seconds)
    ends: list = field(default_factory=list)  # (when it was seen, view), once for each time that it ended
    runs: dict = field(default_factory=dict)  # the views of those that have ended, by task and attempt
    restored: float | None = None  # when the store was first replaced by one that may know less of it

    @property
    def name(self):
        return self.request.name

    def __repr__(self):
        return f"job {self.id or self.name}"


@dataclass
class Period:
    start: float
    end: float = math.inf

    def overlaps(self, start, end):
        return self.start <= end and start <= self.end


class History:
    def __init__(self):
        self.jobs = {}  # by name
        self.faults = []  # periods
        self.absences = defaultdict(list)  # by node: periods in which it may have been out of touch
        self.upheavals = defaultdict(list)  # by node: periods in which its tasks may rightly have been ended
        self.pauses = []  # periods in which a manager was stopped
        self.wrong_clocks = []  # periods
        self.defects = []  # periods in which some node could start nothing
        self.removals = []  # when a node was removed
        self.closed = set()  # nodes that may at some time have been drained
        self.restores = []  # when
        self.violations = []  # (invariant, text)

    def violation(self, invariant, text):
        if (invariant, text) not in self.violations:
            self.violations.append((invariant, text))
            timeline.note(f"VIOLATION of {invariant}: {text}")

    def by_id(self, id):
        return next((job for job in self.jobs.values() if job.id == id), None)
