"""The same laws in YARN mode, where a remedy is in force from the start of the trace."""

import csv
import json
import re
from collections import Counter
from random import Random

import msgspec
import pytest
from click.testing import CliRunner

import treadle
from tests.why.rig import clauses, with_flags
from tests.why.test_laws import check_form
from tests.why.worlds import QUEUES, SEEDS, USERS, configuration
from treadle.cli import group
from treadle.cli.jobs.submit import submit
from treadle.model.reasons import KeptFor, Limited, NoRoom, Pending


def run(*words):
    result = CliRunner().invoke(group.treadle, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class Trace:
    def __init__(self, seed, policy, folder):
        self.random = random = Random(seed)
        self.folder = folder
        self.files, self.overrides = configuration(policy, folder)
        self.nodes = {f"n{number}": random.choice([(16, 8), (32, 8)]) for number in range(random.choice([2, 3]))}
        self.jobs = {
            f"j{number}": {
                "submit": f"{20 * number + random.randrange(20)}s",
                "duration": f"{random.randrange(30, 300)}s",
                "user": random.choice(USERS),
                "queue": random.choice(QUEUES),
                "tasks": random.choice([1, 3, 8]),
                "memory": random.choice(["2G", "6G", "12G"]),
                "cpus": random.choice([1, 1, 4]),
                "master": random.choice(["1G", "3G"]) + ", 1 cpus",
                "priority": 0,
            }
            for number in range(8)
        }

    def arguments(self):
        nodes = [{"node": name, "memory": f"{gib}G", "cpus": cpus} for name, (gib, cpus) in self.nodes.items()]
        for name, rows in (("jobs.csv", [{"id": id} | row for id, row in self.jobs.items()]), ("nodes.csv", nodes)):
            with (self.folder / name).open("w", newline="") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(rows)
        settings = [*(f"--conf={path}" for path in self.files), *(f"--set={each}" for each in self.overrides)]
        return [self.folder / "jobs.csv", "--nodes", self.folder / "nodes.csv", *settings]

    def scenario(self):
        jobs, _, nodes, *_ = self.arguments()
        return treadle.load_scenario(jobs, nodes=nodes, conf=self.files, overrides=self.overrides)

    def carry_out(self, text, job):
        for form, what in clauses(text):
            if form == "with":
                self.overrides += what.split(" and ")
            elif form == "if":
                count, model = re.fullmatch(r"the cluster had (one|\d+) more nodes? like (\S+)", what).groups()
                self.nodes |= {f"added{n + 1}": self.nodes[model] for n in range(1 if count == "one" else int(count))}
            else:
                flags = with_flags({}, what)
                parsed = submit.make_context("submit", [*(word for each in flags.items() for word in each), "true"])
                self.jobs[job] |= {flag[2:]: parsed.params[flag[2:]] for flag in flags}


def check_reason(reason, trace, job, replay, at_ms):
    """Hadoop also charges for reserved room, and for a master from its job's activation. Containers show neither."""
    jobs = {row.recorded.spec.id: row for row in replay.record.jobs}
    held = [row for row in replay.record.containers if row.allocated_ms <= at_ms and not 0 <= row.released_ms <= at_ms]
    free = {name: Counter(memory=gib * 1024, cpu=cpus * 1000) for name, (gib, cpus) in trace.nodes.items()}
    for row in held:
        free[row.node].subtract(row.size.amounts())
    match reason:
        case NoRoom():
            size = reason.size.amounts()
            lacking = {name: [room[name] for room in free.values() if room[name] < size[name]] for name in size}
            assert all(any(room[name] < size[name] for name in size) for room in free.values())
            assert {each.resource: (each.nodes, each.free) for each in reason.short} == {
                name: (len(amounts), max(amounts)) for name, amounts in lacking.items() if amounts
            }
        case Limited():
            inside = [row for row in held if row.kind == "am" or "masters" not in reason.scope]
            if reason.scope.startswith("user"):
                whose = (reason.name, jobs[job].queue)
                inside = [row for row in inside if (row.job.recorded.spec.user, row.job.queue) == whose]
            else:
                inside = [row for row in inside if f"{row.job.queue}.".startswith(f"{reason.name}.")]
            used = sum(row.size.amounts().get(reason.resource, 0) for row in inside)
            assert reason.used + reason.asked > reason.limit
            assert reason.used >= used
            if "masters" in reason.scope and reason.resource == "memory":
                waiting = [row for row in jobs.values() if row.recorded.submit_ms <= at_ms < row.start_ms]
                others = [row for row in waiting if row.queue == jobs[job].queue and row is not jobs[job]]
                assert reason.used <= used + sum(row.recorded.spec.master.memory_mib for row in others)
        case KeptFor():
            assert any(row.job is jobs[reason.name] and row.allocated_ms > at_ms for row in replay.record.containers)
        case _:
            assert reason == Pending("heartbeat")


@pytest.mark.parametrize("policy", ["capacity", "fair"])
@pytest.mark.parametrize("seed", SEEDS)
def test_reasons_are_true_and_remedies_work(seed, policy, tmp_path):
    trace = Trace(seed, policy, tmp_path)
    replay = trace.scenario().run()
    job = trace.random.choice(list(trace.jobs)[4:])
    answer = treadle.why(trace.scenario(), job)
    assert json.loads(run("why", job, *trace.arguments(), "--json")) == json.loads(msgspec.json.encode(answer))
    check_form(answer)
    for blocker in answer.blockers:
        if not blocker.behind:
            check_reason(blocker.reason, trace, job, replay, answer.at_ms)

    def grants_ms(replay):
        return [row.allocated_ms for row in replay.record.containers if row.job.recorded.spec.id == job]

    granted = sum(ms <= answer.at_ms for ms in grants_ms(replay))
    assert [*grants_ms(replay), None][granted] == answer.start_ms
    for remedy in answer.remedies:
        changed = Trace(seed, policy, tmp_path)
        changed.carry_out(remedy.text, job)
        assert grants_ms(changed.scenario().run())[granted] == remedy.start_ms, f"{remedy.text}\n\n{answer}"


@pytest.mark.parametrize("record", ["rm-log", "rest/apps.json", "rest/apps.xml"])
def test_the_application_that_a_real_cluster_starved(data, record):
    """Hadoop's own diagnostics for it, in rest/app-accepted.json, give the same limit and figures."""
    run = data / "yarn-3.4.1"
    scenario = treadle.load_scenario(run / record, run / "rest/nodes.json", conf=run / "rest/scheduler-conf.json")
    answer = treadle.why(scenario, "application_1798221740913_0005")
    setting = "yarn.scheduler.capacity.root.dev.maximum-am-resource-percent"
    assert [each.reason for each in answer.blockers] == [Limited("masters", "root.dev", setting, "memory", *[1024] * 3)]
    assert [step.text for each in answer.remedies for step in each.steps] == ["--queue root.prod", f"{setting}=0.2"]
    assert any("never starts" in note for note in answer.notes)
