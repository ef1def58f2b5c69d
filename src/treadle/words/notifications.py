"""What a mail or a chat message says. A chat is shared, so none says more of a job than every user can see."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from treadle.model.facts import JobFact, JobState
from treadle.model.hostlist import compress
from treadle.model.reasons import IdleHolder
from treadle.words.amounts import duration
from treadle.words.idleness import idle_gpus
from treadle.words.text import counted, printable

LONGEST_NAME = 80
LONGEST_LINE = 500
NOTHING_SET_UP = "no admin has set up mail or a chat, under [notifications]"


class NotificationText(NamedTuple):
    subject: str
    body: str


def _message(fact: JobFact, what: str, *lines: str, whole_array: bool = False) -> NotificationText:
    spec = fact.spec
    who = f"Array {spec.element.array}" if spec.element and whole_array else f"Job {spec.shown_id}"
    subject = f"{who} ({_cut(spec.name, LONGEST_NAME)}) of {_cut(spec.user, LONGEST_NAME)} {what}"
    return NotificationText(subject, "\n".join(_cut(line, LONGEST_LINE) for line in lines if line))


def _cut(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:]}."


def _counts(by_state: Mapping[str, int] | Mapping[JobState, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(by_state.items()) if count)


def started(fact: JobFact, nodes: Collection[str], *, whole_array: bool) -> NotificationText:
    waited = duration((fact.start_ms or 0) - fact.submit_ms)
    where = f"It started on {compress(sorted(nodes))}, after {waited} in the queue {fact.queue}."
    return _message(fact, "has started", where, whole_array=whole_array)


def ended(fact: JobFact, tasks: Mapping[str, int], exit_code: int | None) -> NotificationText:
    ran = (
        "It never started."
        if fact.start_ms is None
        else f"It ran for {duration((fact.finish_ms or 0) - fact.start_ms)}."
    )
    counts = {"skipped" if state == "waiting" else state: count for state, count in tasks.items()}
    several = sum(tasks.values()) > 1 and not fact.spec.batch_script
    return _message(
        fact,
        "was killed" if fact.state == "killed" else f"has {fact.state}",
        _sentence(fact.message),
        f"{ran} Its exit code is {exit_code}." if fact.state == "failed" else ran,
        f"Tasks: {_counts(counts)}." * several,
        f"Its output: treadle logs {fact.spec.shown_id}" * (fact.start_ms is not None),
    )


def array_ended(last: JobFact, ended: Mapping[JobState, int], failures: Mapping[str, str]) -> NotificationText:
    more = ended.get("failed", 0) - len(failures)
    return _message(
        last,
        f"has ended: {_counts(ended)}",
        f"Its last job ended {duration((last.finish_ms or 0) - last.submit_ms)} after it was submitted.",
        *(f"{job}: {message}" for job, message in failures.items()),
        f"And {counted(more, 'more failure')}." * (more > 0),
        whole_array=True,
    )


def requeued(fact: JobFact, index: int, cause: str, exit_code: int | None) -> NotificationText:
    who = f"task {index}" if fact.spec.task_count() > 1 and not fact.spec.batch_script else "it"
    return _message(fact, "is to run again", _sentence(f"{who} {cause or f'exited with code {exit_code}'}"))


def near_limit(fact: JobFact, left_ms: int) -> NotificationText:
    return _message(
        fact,
        f"reaches its time limit in {duration(max(0, left_ms))}",
        f"Its limit is {duration(fact.spec.time_limit_ms or 0)}.",
        f"To ask for more: treadle change {fact.spec.shown_id} --time DURATION",
    )


def idle(fact: JobFact, holder: IdleHolder, now_ms: int) -> NotificationText:
    job = fact.spec.shown_id
    return _message(
        fact,
        "holds idle GPUs" if holder.stop_ms is None else "is about to lose its idle GPUs",
        _sentence(f"it {idle_gpus(holder, now_ms)}"),
        f"If you are done with it: treadle kill {job}",
        f"To ask for more time: treadle change {job} --idle-limit DURATION" * (holder.reclaimable_ms is not None),
    )


def trial(user: str) -> NotificationText:
    return NotificationText(f"A test for {_cut(user, LONGEST_NAME)}", "News of your jobs will come this way.")


def last_of(message: NotificationText, per_hour: int, quiet_ms: int) -> NotificationText:
    note = (
        f"That makes {per_hour:,} in an hour, which is the limit. Those of the next {duration(quiet_ms)} are dropped."
    )
    return NotificationText(message.subject, f"{message.body}\n{note}")
