"""Predicts how long tasks will run, from their user's past.

A prediction orders jobs and lets them backfill. It never stops a job, and no booking or guarantee rests on one.
"""

import re
from math import exp, log
from typing import Final

from treadle.core.changed_facts import ChangedFacts
from treadle.model.facts import Gone, RunTimeFact
from treadle.model.job import MASTER, JobSpec, Tasks

MINUTE_MS: Final = 60_000
UNKNOWN_MS: Final = 240 * MINUTE_MS  # of a task with no limit and no past
SHORTEST_MS: Final = 1000
KINDS_PER_USER: Final = 128  # the least recently run is forgotten
NEWEST_WEIGHT: Final = 0.5  # of the latest run, in its kind's moving mean
MOST_RUNS: Final = 8  # more give a kind no more weight
WIDER_WEIGHT: Final = 0.5  # in runs: what the wider kinds count for beside a narrower one
HABIT: Final = "habit"  # stands for a kind, and holds how much of their limits a user's tasks take
HABIT_WEIGHT: Final = 2 / 3
_NUMBERS: Final = re.compile(r"\d+")


class RunTime:
    """A moving mean of the run times of one kind of task. It is of their logarithms, as they differ by factors."""

    def __init__(self, log_ms: float, runs: int) -> None:
        self.log_ms = log_ms
        self.runs = runs


class UserHistory:
    """What one user's tasks have taken."""

    def __init__(self, user: str) -> None:
        self.user = user
        self.kinds: dict[str, RunTime] = {}  # the least recently run first
        self.serial = 0  # counts the changes


class Prediction:
    """How long each of a job's tasks of one size will run. It follows its user's history."""

    def __init__(self, history: UserHistory, kinds: list[str], limit_ms: int | None) -> None:
        self.history = history
        self.kinds = kinds  # widest first
        self.limit_ms = limit_ms
        self._run_ms = 0
        self._serial = -1

    def has_past(self) -> bool:
        kinds = self.history.kinds
        return any(kind in kinds for kind in self.kinds) or (self.limit_ms is not None and HABIT in kinds)

    def run_ms(self) -> int:
        """Starts from the limit, or if that is new to the user, from their habit. Each narrower kind corrects it."""
        if self._serial != self.history.serial:
            self._serial = self.history.serial
            log_ms = log(float(self.limit_ms or UNKNOWN_MS))
            if self.limit_ms is not None and self.kinds[0] not in self.history.kinds and HABIT in self.history.kinds:
                log_ms += HABIT_WEIGHT * self.history.kinds[HABIT].log_ms
            for kind in self.kinds:
                past = self.history.kinds.get(kind)
                if past is not None:
                    log_ms += (past.log_ms - log_ms) * float(past.runs) / (float(past.runs) + WIDER_WEIGHT)
            run_ms = int(exp(log_ms) + 0.5)
            self._run_ms = min(run_ms, self.limit_ms or run_ms)
        return self._run_ms


class Predictor:
    """Keeps the users' histories, as facts."""

    def __init__(self) -> None:
        self.journal = ChangedFacts(kept=False)
        self._histories: dict[str, UserHistory] = {}

    def predict(self, spec: JobSpec, tasks: Tasks, number: int) -> Prediction:
        """Tasks are alike by their time limit, then by name (but for numbers), by size, and by job or array."""
        limit_ms = None if number == MASTER else spec.time_limit_ms
        kinds = [f"{tasks.kind!r} {limit_ms and limit_ms // MINUTE_MS}"]
        if spec.name:
            kinds.append(f"{kinds[-1]} {_NUMBERS.sub('#', spec.name)[:64]!r}")
        size = tasks.size
        together: int = tasks.count if spec.gang else 1
        kinds.append(f"{kinds[-1]} {together} {size.cpu_milli} {size.named_milli}")
        if spec.element is not None or tasks.count > together:
            kinds.append(f"job {spec.id if spec.element is None else spec.element.all} {number}")
        return Prediction(self._history(spec.user), kinds, limit_ms)

    def learn(self, prediction: Prediction, ran_ms: int) -> None:
        history, log_ms = prediction.history, log(float(max(ran_ms, SHORTEST_MS)))
        if prediction.limit_ms is not None:
            self._add_run(history, HABIT, log_ms - log(float(max(prediction.limit_ms, 1))))
        for kind in prediction.kinds:
            self._add_run(history, kind, log_ms)
        while len(history.kinds) > KINDS_PER_USER:
            kind = next(iter(history.kinds))
            del history.kinds[kind]
            if self.journal.kept:
                self.journal.write(Gone(f"{history.user}\n{kind}", RunTimeFact.tag()))

    def _add_run(self, history: UserHistory, kind: str, log_ms: float) -> None:
        past = history.kinds.pop(kind, None) or RunTime(log_ms, 0)
        past.log_ms += NEWEST_WEIGHT * (log_ms - past.log_ms)
        past.runs = min(past.runs + 1, MOST_RUNS)
        history.kinds[kind] = past
        history.serial += 1
        if self.journal.kept:
            self.journal.write(RunTimeFact(f"{history.user}\n{kind}", past.log_ms, past.runs, history.serial))

    def restore(self, facts: list[RunTimeFact]) -> None:
        for fact in sorted(facts, key=lambda each: each.serial):
            user, _, kind = fact.key.rpartition("\n")
            history = self._history(user)
            history.kinds[kind] = RunTime(fact.log_ms, fact.runs)
            history.serial = fact.serial

    def _history(self, user: str) -> UserHistory:
        history = self._histories.get(user)
        if history is None:
            history = self._histories[user] = UserHistory(user)
        return history


def is_sampled(offset: int, gang: bool) -> bool:
    """Whether the predictor learns from this task of a job. Tasks 0, 1, 3, 7 and so on speak for a large array."""
    return offset == 0 if gang else offset & (offset + 1) == 0
