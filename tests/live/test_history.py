"""A real manager's history: it holds all the work, and every way of asking about it gives one answer."""

import random
from contextlib import closing
from html import unescape

import pytest

import treadle
from tests.live.rig import Private, until
from treadle.protocol.client import WhatIf

SETTINGS = """
[scheduler]
grace = "300ms"
[queues.default]
[queues.lab]
max_running_jobs = 3
[node]
resources = "8G, 8 cpus"
[[node.devices.listed]]
kind = "gpu"
count = 4
"""
HOUR_MS = 3_600_000


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Private(tmp_path / "home", tmp_path, SETTINGS)) as machine:
        machine.treadle("nodes")
        yield machine


def scenario_of(client, path, period_ms=None):
    path.write_bytes(b"".join(client.history(period_ms)))
    return treadle.load_scenario(path)


def used_ms(client, period_s=None):
    return round(sum(spent.device_hours.get("gpu", 0) for spent in client.usage(period_s)) * HOUR_MS)


def replayed_ms(scenario):
    replay = scenario.run()
    assert not replay.summary.overall.states["rejected"] + replay.summary.overall.states["stuck"]
    # Where the replay preempts a job that the manager never did, the work that it loses is the replay's own.
    rows = (row for row in replay.record.containers if row.outcome != "preempted" or row.job.recorded.resumes)
    held = ((row.released_ms - row.allocated_ms, row.size.amounts().get("gpu", 0)) for row in rows)
    return round(sum(ms * milli for ms, milli in held) / 1000)


def submit_at_random(client, dice, number):
    nap = f"sleep 0.{dice.randint(1, 4)}"
    stubborn = "trap '' TERM; sleep 5 & wait"
    script, options = [
        (f"{stubborn}", {"preemptible": True, "time": 0.6, "gpus": 4}),
        (nap, {"tasks": dice.randint(2, 4)}),
        (f"{nap}; exit 1", {"retries": 1, "time": 0.9}),
        (nap, {"gang": True, "tasks": 2}),
        (f"{nap}; test -e once{number} || (touch once{number}; exit 1)", {"retries": 1, "gang": True, "tasks": 2}),
        (stubborn, {"time": 0.2, "retries": 1}),
    ][number % 6]
    options = {"gpus": dice.choice([0.5, 1, 2]), "queue": dice.choice(["default", "lab"]), "cpus": 1} | options
    return client.submit(["sh", "-c", script], memory="100M", **options)


def test_replayed_device_hours_equal_usage(machine, tmp_path):
    client, dice, path = machine.client, random.Random(1), tmp_path / "past"
    jobs = [submit_at_random(client, dice, number) for number in range(12)]
    for job in jobs:
        client.wait(job)
    scenario = scenario_of(client, path)
    assert sum(job.resumes for job in scenario.workload.jobs) >= 5
    assert replayed_ms(scenario) == pytest.approx(used_ms(client), abs=1)

    machine.configure(SETTINGS.replace("max_running_jobs = 3", 'max_time = "150ms"'))  # a rule newer than the jobs
    machine.treadle("reload")
    assert replayed_ms(scenario_of(client, path)) == pytest.approx(used_ms(client), abs=1)

    # Usage over a period only falls while nothing runs, and over all time only grows while something does.
    ended = [client.job(job) for job in jobs]
    for part in (0.3, 0.7):
        probe = client.submit(["true"], hold=True)
        period_ms = probe.submit_ms - round(
            ended[0].start_ms + part * (max(j.finish_ms for j in ended) - ended[0].start_ms)
        )
        most, scenario, least = (
            used_ms(client, period_ms / 1000),
            scenario_of(client, path, period_ms),
            used_ms(client, period_ms / 1000),
        )
        assert least - 1 <= replayed_ms(scenario) <= most + 1 < used_ms(client)
    long = client.submit(["sleep", "600"], gpus=3)
    until(lambda: used_ms(client) > most and client.job(long).state == "running")
    least, scenario, most = used_ms(client), scenario_of(client, path), used_ms(client)
    assert least - 1 <= replayed_ms(scenario) <= most + 1


def test_page_command_and_python_start_from_what_the_manager_runs(machine, tmp_path):
    client = machine.client
    client.wait(client.submit(["true"], queue="lab"))
    machine.configure(SETTINGS.replace("[queues.lab]", "[queues.team]").replace("= 3", "= 1"))
    machine.treadle("reload")
    jobs = [client.submit(["sleep", "0.3"], queue="team", gpus=1) for _ in range(3)]
    for job in jobs:
        client.wait(job)
    machine.configure(SETTINGS.replace("[queues.lab]", "[queues.team]"))  # edited, and not reloaded

    changes = ("[queues.team]", "max_running_jobs = 3")
    comparison = treadle.compare(scenario_of(client, tmp_path / "past"), changes, workers=1)
    (contrast,) = comparison.results
    assert (contrast.sooner, contrast.summary.queues["root.team"].jobs) == (2, 4)
    assert list(map(str, contrast.diff.settings)) == ["queues.root.team.max_running_jobs: 1 → 3"]
    printed = machine.treadle("compare", "--history", "1h", "--with", "\n".join(changes))
    assert printed.stdout == f"{comparison}\n"
    assert "there is no queue root.lab now, so its 1 job went to root.team" in printed.stderr
    page = unescape(client.connection.call(WhatIf(changes, HOUR_MS)))
    assert all(line.strip() in page for line in printed.stdout.partition("\n\n")[0].splitlines())
    unread = machine.treadle("compare", "--history", "1h", "--with", f"conf={machine.home / 'treadle.toml'}").stdout
    assert "queues.root.team.max_running_jobs: 1 → 3" in unread and "2 would finish sooner" in unread


def test_more_nodes_help_those_who_wait_behind_a_running_job(machine, tmp_path):
    client = machine.client
    long = client.submit(["sleep", "600"], gpus=4)
    until(lambda: client.job(long).state == "running")
    client.submit(["true"], gpus=1)
    until(lambda: used_ms(client) > 2000)
    comparison = treadle.compare(scenario_of(client, tmp_path / "past"), "nodes=+1 x 4 gpus", workers=1)
    assert comparison.results[0].sooner == 1
    assert "Jobs that were still running" in comparison.outcomes[0].summary.notes[0]
    assert "still wait or were killed first: 1" in comparison.outcomes[0].summary.warnings[0]


@pytest.mark.parametrize("killed", [False, True])
def test_jobs_that_never_started_count_as_demand(machine, tmp_path, killed):
    client = machine.client
    long = client.submit(["sleep", "600"], gpus=4, cpus=1)
    until(lambda: client.job(long).state == "running")
    backlog = [client.submit(["train"], gpus=4, cpus=1, time="8h") for _ in range(3)]
    until(lambda: used_ms(client) > 12_000)
    for job in backlog * killed:
        client.kill(job)
    scenario = scenario_of(client, tmp_path / "past")
    found = treadle.sweep(scenario, find="nodes=1..6", goals="max wait < 1s", workers=1)
    assert [answer.name for answer in found.answers] == ["nodes=4"]
    assert replayed_ms(scenario) == sum(scenario.workload.jobs[0].durations_ms) * 4
    assert "The length of 3 jobs is a guess" in str(treadle.compare(scenario, "nodes=+3", workers=1))


def test_a_time_limit_is_held_against_each_attempt_and_rescues_no_job_of_unknown_length(machine, tmp_path):
    client = machine.client
    machine.configure(SETTINGS.replace("[queues.lab]", '[queues.lab]\ndefault_time = "500ms"'))
    machine.treadle("reload")
    jobs = client.submit(["sleep", "600"], queue="lab"), client.submit("sleep 1; exit 1", retries=2)
    longest_ms = max(run.finish_ms - run.start_ms for run in client.runs(client.wait(jobs[1])))
    client.wait(jobs[0])
    changes = ["lab.default_time=1h", f"default.max_time={longest_ms + 100}ms", "default.max_time=900ms"]
    scenario = scenario_of(client, tmp_path / "past")
    contrasts = treadle.compare(scenario, *(f"queues.{change}" for change in changes), workers=1).results
    assert [(each.rescued, len(each.dropped)) for each in contrasts] == [(0, 0), (0, 0), (0, 1)]


def test_a_history_holds_what_its_asker_may_see_and_the_nodes_that_serve(make_cluster, tmp_path):
    cluster = make_cluster('[queues.default]\nusers = ["root", "@insiders"]\nweight = 7\n[groups]\nspy = ["insiders"]')
    cluster.add_nodes(["worked", "idle"])
    cluster.head.treadle("drain", "idle")
    cluster.client.wait(cluster.submit("true"))
    cluster.head.treadle("drain", "worked")
    for client, is_admin in ((cluster.client, True), (cluster.remote_client("bob"), False)):
        scenario = scenario_of(client, tmp_path / "past")
        text = (tmp_path / "past").read_text()
        assert ("insiders" in text, "spy" in text, cluster.head.listen in text) == (is_admin, is_admin, False)
        assert scenario.settings().queues["root.default"].weight == 7
        assert [node.name for node in scenario.workload.nodes] == ["worked"]
