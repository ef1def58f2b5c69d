"""Changes to the store, gathered to be written as one."""

import msgspec

from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation, Record, Step
from treadle.manager.store import schema
from treadle.manager.store.database import Row
from treadle.manager.store.schema import Table
from treadle.manager.store.usage import HeldTimes
from treadle.model.facts import TaskFact
from treadle.protocol.views import AuditEntry

_encode = msgspec.json.Encoder().encode


def text(value: object) -> str:
    return _encode(value).decode()


class Batch:
    """The rows of one transaction. A later change to a row replaces an earlier one."""

    def __init__(self) -> None:
        self._changes: dict[tuple[object, ...], tuple[str, Row]] = {}  # the last for each row

    def __bool__(self) -> bool:
        return bool(self._changes)

    def statements(self) -> dict[str, list[Row]]:
        grouped: dict[str, list[Row]] = {}
        for sql, row in self._changes.values():
            grouped.setdefault(sql, []).append(row)
        return grouped

    def put_record(self, record: Record) -> None:
        self._put(schema.RECORDS, record.tag(), record.key, text(record))

    def delete_record(self, kind: str, key: str) -> None:
        self._delete(schema.RECORDS, kind, key)

    def put_job(self, job: ManagedJob) -> None:
        fact = job.fact
        stage = {"running": schema.RUNNING, "waiting": schema.WAITING}.get(fact.state, schema.OVER)
        listed = (stage, fact.state, fact.spec.user, fact.spec.name, fact.queue, fact.spec.project, fact.finish_ms)
        in_array = (int(element.array), element.index) if (element := fact.spec.element) else (None, None)
        self._put(schema.JOBS, int(job.id), *listed, *in_array, text(job.tally), text(fact))

    def put_submission(self, job: ManagedJob, resend_key: str | None, attached: bool) -> None:
        self._put(schema.SUBMISSIONS, int(job.id), resend_key, int(attached), job.extension, job.encoded_submission)

    def amend_submission(self, job: ManagedJob) -> None:
        sql = "UPDATE submissions SET body = ? WHERE job = ?"
        self._changes["amend", job.id] = (sql, (job.encoded_submission, int(job.id)))

    def detach(self, job: ManagedJob) -> None:
        self._changes["detach", job.id] = ("UPDATE submissions SET attached = 0 WHERE job = ?", (int(job.id),))

    def put_task(self, fact: TaskFact) -> None:
        self._put(schema.TASKS, int(fact.job), fact.task, text(fact))

    def delete_task(self, job: str, task: int) -> None:
        self._delete(schema.TASKS, int(job), task)

    def put_allocation(self, allocation: Allocation) -> None:
        key = (int(allocation.attempt.job), allocation.attempt.task, allocation.attempt.number)
        queue = None if allocation.earlier_queues else allocation.queue
        self._put(
            schema.ALLOCATIONS,
            *key,
            allocation.start_ms,
            allocation.finish_ms,
            text(allocation.size),
            queue,
            allocation.project,
            allocation.gpu_model,
            text(allocation),
        )

    def put_step(self, step: Step) -> None:
        self._put(schema.STEPS, int(step.attempt.job), step.attempt.task, step.attempt.number, step.number, text(step))

    def put_audit(self, entry: AuditEntry, serial: int) -> None:
        self._put(schema.AUDIT, entry.at_ms, serial, text(entry))

    def add_past_usage(self, held: HeldTimes) -> None:
        add = schema.USAGE.put.replace("excluded.held_ms", "past_usage.held_ms + excluded.held_ms")
        for (day_ms, charge), held_ms in held.items():
            self._changes[schema.USAGE, len(self._changes)] = (add, (day_ms, *charge[:-1], text(charge.size), held_ms))

    def delete_history(self, jobs: list[str], audit_before_ms: int) -> None:
        for table in (schema.JOBS, schema.SUBMISSIONS, schema.TASKS, schema.ALLOCATIONS, schema.STEPS):
            for job in jobs:
                self._changes[table, job, "all"] = (f"DELETE FROM {table.name} WHERE job = ?", (int(job),))
        self._changes[schema.AUDIT, "old"] = ("DELETE FROM audit WHERE at_ms < ?", (audit_before_ms,))

    def _put(self, table: Table, *row: object) -> None:
        self._changes[table, *row[: table.key_length]] = (table.put, row)

    def _delete(self, table: Table, *key: object) -> None:
        self._changes[table, *key] = (table.delete, key)
