"""What counts as free and as waiting, judged by what the scheduler then does, and how jobs are found."""

import re
import time

import pytest

from treadle.model.job import Dependency, Placing
from treadle.protocol.batch import BatchJob
from treadle.protocol.client import Book, Drain, ListJobs, Selection
from treadle.protocol.overview import ReadOverview

HOUR_MS = 3_600_000
ON_BIG1 = Placing(where=("node.name = big1",))


def drained(lab):
    lab.client.connection.call(Drain(("big1",), "new driver"))


def without_cpus(lab):
    lab.submit("ann", "preprocess", gpus=0, cpu_milli=45_000, memory_mib=1024, placing=ON_BIG1)


def without_memory(lab):
    lab.submit("ann", "preprocess", gpus=0, cpu_milli=1000, memory_mib=500 * 1024, placing=ON_BIG1)


def booked_for_ann(lab):
    lab.client.connection.call(Book(HOUR_MS, nodes=("big1",), user="ann", devices_milli={"gpu": 3000}))


def booked_for_bob(lab):
    lab.client.connection.call(Book(HOUR_MS, nodes=("big1",), user="bob", devices_milli={"gpu": 3000}))


def booked_soon(lab):
    lab.client.connection.call(Book(HOUR_MS, int(time.time() * 1000) + 2 * HOUR_MS, nodes=("big1",)))


@pytest.mark.parametrize(
    ("arrange", "free", "note"),
    [
        (drained, 10, "drained"),
        (without_cpus, 12, "no CPUs left"),
        (without_memory, 10, "no memory left"),
        (booked_for_ann, 15, "booked for ann"),
        (booked_for_bob, 18, ""),
        (booked_soon, 10, "booked for maintenance in 2 h"),
    ],
)
def test_as_many_default_jobs_start_as_gpus_are_called_free(lab, arrange, free, note):
    arrange(lab)
    check_free(lab, "bob", free, note)


@pytest.mark.parametrize(("user", "waiter", "free", "note"), [("cleo", "boss", 10, "kept for"), ("dan", "dan", 16, "")])
def test_room_is_kept_only_for_a_job_that_goes_first(lab, user, waiter, free, note):
    lab.users[user] = lab.remote_client(user)  # with no short jobs in their past, which would let them backfill
    lab.submit(user, "first", gpus=2, placing=ON_BIG1, time_limit_ms=HOUR_MS)
    lab.submit(waiter, "whole", gpus=8, placing=ON_BIG1)
    check_free(lab, user, free, note)


def check_free(lab, user, free, note):
    view = lab.users[user].connection.call(ReadOverview())
    assert view.free_milli == 1000 * free
    assert any(group.note.startswith(note) for group in view.rows[0].groups)
    assert [lab.submit(user, "default").state for _ in range(free + 1)] == ["running"] * free + ["waiting"]


def test_only_jobs_that_ask_for_room_count_as_waiting(lab):
    first = lab.submit("ann", "first", gpus=4, queue="lab.vision")
    lab.submit("ann", "on hold", held=True)
    lab.submit("ann", "later", after=(Dependency(first.id),))
    lab.submit("ann", "blocked", gpus=2, queue="lab.vision")
    call = lab.client.connection.call
    view = call(ReadOverview())
    assert (view.waiting_jobs, view.waiting_milli, view.deferred_jobs, view.held_jobs) == (1, 2000, 1, 1)
    assert [job.name for job in view.waiting] == ["blocked"]
    for kind, name in (("waiting", "blocked"), ("deferred", "later"), ("held", "on hold")):
        assert [job.name for job in call(ListJobs(wait_kind=kind))] == [name]
        assert re.search(f"{name} .* {kind} ", lab.head.treadle("jobs").stdout)


def test_filters_take_parts_of_names_and_parents_of_queues(lab):
    lab.users["joanna"] = lab.remote_client("joanna")
    lab.submit("ann", "hers", queue="lab.vision", project="survey", held=True)
    array = lab.submit("joanna", "theirs", batch=BatchJob(elements=(1, 2)), held=True).id

    def found(search="", **which):
        request = ListJobs(Selection(states=("waiting",), **which), search=search, loosely=True)
        return [job.name for job in lab.client.connection.call(request)]

    assert found(user="ann") == found(queue="lab") == found(queue="vision") == found(queue="Vis") == ["hers"]
    assert found("surv") == ["hers"]
    assert found(user="nn") == found(queue="root") == ["theirs", "theirs", "hers"]
    assert (found(array), found(f"{array}_1"), found(user="%")) == (["theirs", "theirs"], ["theirs"], [])
