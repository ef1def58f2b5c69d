"""Judges a reason by a count of its own: from the jobs' flags, the nodes as described, and the runs under way."""

from collections import Counter, defaultdict

from treadle.model.reasons import FailedOn, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Pending
from treadle.protocol.client import ListBookings, ListNodes


class Room:
    """One node, as one job's tasks see it."""

    def __init__(self, node, flags, runs=(), mended=False):
        self.node, self.flags = node, flags
        self.total = {"memory": node.resources.memory_mib, "cpu": node.resources.cpu_milli}
        self.free = dict(self.total)
        wanted = [each for each in node.devices if "--where" not in flags or each.model == "T4"]
        self.gpus = {each.id: 1000 for each in wanted if mended or (each.healthy and not each.outside_user)}
        self.matches = "--where" not in flags or bool(wanted)
        for run in runs:
            self._take(run.size.amounts(), [id for _, id in run.devices])

    def _take(self, amounts, ids):
        self.free = {name: free - amounts[name] for name, free in self.free.items()}
        for id in self.gpus.keys() & set(ids):
            self.gpus[id] -= min(1000, amounts["gpu"])

    def _needs(self):
        flags, devices = self.flags, self.node.devices
        gpu = round(flags.get("--gpus", 0) * 1000)
        if "--gpu-memory" in flags:
            gpu = -(-_mib(flags["--gpu-memory"]) * 1000 // devices[0].memory_mib) if devices else 2000
        needs = {name: total * gpu // max(1, 1000 * len(devices)) for name, total in self.total.items()} | {"gpu": gpu}
        needs |= {"cpu": flags["--cpus"] * 1000} if "--cpus" in flags else {}
        return needs | ({"memory": _mib(flags["--memory"])} if "--memory" in flags else {})

    def lacks(self):
        """What is needed and what is free, of each resource that is short."""
        needs, parts = self._needs(), [0, *self.gpus.values()]
        if "--gpu-memory" in self.flags:
            each_mib = self.node.devices[0].memory_mib if self.node.devices else 0
            figures = {"gpu memory": (_mib(self.flags["--gpu-memory"]), max(parts) * each_mib // 1000)}
        else:
            figures = {"gpu": (needs["gpu"], max(parts) if needs["gpu"] < 1000 else parts.count(1000) * 1000)}
        has_gpus = all(needed <= free for needed, free in figures.values())
        for name, flag in (("cpu", "--cpus"), ("memory", "--memory")):
            if has_gpus or flag in self.flags:
                figures[name] = needs[name], self.free[name]
        return {name: (needed, free) for name, (needed, free) in figures.items() if needed > free}

    def slots(self):
        """Takes as many of a gang's tasks as it can."""
        most, count = self.flags.get("--per-node", self.flags["-n"]), 0
        while count < most and not self.lacks():
            needs = self._needs()
            roomy = [id for id, free in self.gpus.items() if free >= min(1000, needs["gpu"])]
            self._take(needs, roomy[: -(-needs["gpu"] // 1000)])
            count += 1
        return 0 if count < self.flags.get("--per-node", 0) else count


def _mib(text):
    return int(text.removesuffix("G")) * 1024


def check(reasons, cluster, job):
    user, flags = cluster.submitted[job]
    facts = {id: each.fact for id, each in cluster.manager.jobs.items() if not each.ended}
    states = {node.name: node.state for node in cluster.ask(user, ListNodes())}
    runs = defaultdict(list)
    for run in cluster.running():
        runs[run.node].append(run)
    own = [run for run in cluster.running() if run.attempt.job == job]
    large = [node for node in cluster.nodes.values() if (room := Room(node, flags)).matches and not room.lacks()]
    able = [node for node in large if states[node.name] == "up"]
    avoided = next((each.nodes for each in reasons if isinstance(each, FailedOn)), ())
    able = [node for node in able if node.name not in avoided]
    failures = [run for run in cluster.started if run.attempt.job == job and run.exit_code]
    spaced = [node for node in able if "--apart" not in flags or all(run.node != node.name for run in own)]
    rooms = [Room(node, flags, runs[node.name]) for node in spaced]
    shorts = [room.lacks() for room in rooms]
    count = flags["-n"] if "--gang" in flags else 1
    slots = sum(room.slots() for room in rooms) if count > 1 else shorts.count({})

    assert reasons and len(set(reasons)) == len(reasons)
    if slots < count and not isinstance(reasons[0], Pending):
        assert any(isinstance(each, NoRoom | NoNodes | NoMatch) for each in reasons), "it lacks room, and is not told"
    for reason in reasons:
        match reason:
            case NoRoom():
                assert slots < count == reason.count
                assert (reason.nodes, reason.other_nodes) == (len(spaced), len(states) - len(spaced))
                if count > 1:
                    assert reason.slots == slots
                    assert reason.most_slots == sum(Room(node, flags).slots() for node in spaced)
                else:
                    _check_shorts(reason.short, shorts)
            case NoNodes():
                counts = Counter(dict(reason.ruled_out))
                mended = {name: Room(node, flags, mended=True) for name, node in cluster.nodes.items()}
                fitting = Counter(states[name] for name, room in mended.items() if room.matches and not room.lacks())
                assert not able and counts.total() == reason.known == len(states)
                assert [counts[why] for why in ("down", "drained", "devices")] == [
                    fitting[state] for state in ("down", "drained", "up")
                ]
            case NoMatch() if able:
                assert slots < count and [nodes for _, nodes in reason.ruled_out] == [len(able) - len(spaced)]
            case NoMatch():
                matching = [room for node in cluster.nodes.values() if (room := Room(node, flags, mended=True)).matches]
                assert sum(nodes for _, nodes in reason.ruled_out) == len(states) - len(matching)
                assert reason.too_small == len(matching)
                _check_shorts(reason.short, [room.lacks() for room in matching])
            case Limited():
                _check_limit(reason, cluster, facts, facts[job])
                assert reason.resource == "jobs" or reason.asked > 1 or not able, "that is no real task's amount"
            case KeptFor("booking"):
                (booking,) = (each for each in cluster.ask(user, ListBookings()) if each.id == reason.name)
                assert slots >= count and booking.user != user and {node.name for node in able} & set(booking.nodes)
                assert (reason.from_ms, reason.until_ms) == (booking.start_ms, booking.end_ms)
            case KeptFor("job"):
                assert slots >= count and reason.name != job
                assert cluster.manager.jobs[reason.name].tally.tasks["waiting"]
            case FailedOn():
                assert able and set(avoided) <= {run.node for run in failures}
                assert reason.message == "exited with code 3"
            case Pending("backoff"):
                assert len(failures) > 1 and failures[-1].start_ms > cluster.now_ms - 300_000
            case Pending("held"):
                assert "--hold" in flags
            case Pending("after"):
                assert reason.jobs == (flags["--after"].removesuffix(":either"),) and reason.jobs[0] in facts
            case Pending("max_running"):
                assert len(own) == flags["--max-running"]
            case Pending("preempting"):
                assert any(run.kill_ms for node in able for run in runs[node.name])
            case Pending("stopping"):
                assert any(run.kill_ms for run in own)
            case _:
                raise AssertionError(f"nothing here gives cause for {reason}")


def _check_shorts(told, found):
    assert all(found)
    assert {each.resource: each.nodes for each in told} == Counter(name for lacks in found for name in lacks)
    for short in told:
        figures = [lacks[short.resource] for lacks in found if short.resource in lacks]
        assert (short.needed, short.free) in figures and short.free == max(free for _, free in figures)


def _check_limit(reason, cluster, facts, fact):
    def counts(other):
        if reason.scope == "queue":
            return f"{other.queue}.".startswith(f"{reason.name}.")
        return (other.spec.user, other.queue) == (reason.name, fact.queue)

    inside = [run for run in cluster.running() if counts(facts[run.attempt.job])]
    used = sum(run.size.amounts().get(reason.resource, 0) for run in inside)
    assert counts(fact)
    assert reason.used == (len({run.attempt.job for run in inside}) if reason.resource == "jobs" else used)
    assert reason.used + reason.asked > reason.limit
