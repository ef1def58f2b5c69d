"""What holds of every comparison, over random jobs and settings, under each policy and in each mode."""

import json
import random
import shutil
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from markupsafe import Markup
from msgspec.structs import replace

import treadle
from treadle import InputError
from treadle.cli.whatif.compare import compare as compare_command
from treadle.config.load import Configuration, load_settings, without_access_lists
from treadle.config.native.schema import every_key
from treadle.model.job import JobSpec, Tasks
from treadle.model.settings import Snapshot
from treadle.model.settings.capacity import CapacitySettings
from treadle.model.settings.fair import FairSettings
from treadle.model.settings.yarn import YarnSettings
from treadle.replay.hadoop import options
from treadle.whatif.effects import PLAYED, engine_of, engines_for
from treadle.whatif.report import render

CAPACITY = "yarn.scheduler.capacity."
SETUPS = [("share", "native"), ("capacity", "native"), ("capacity", "yarn"), ("fair", "native"), ("fair", "yarn")]
QUEUES = ("lab.ant", "lab.bee", "ops")
GOAL = "p95 wait in each queue <= +0%"
every_setup = pytest.mark.parametrize(("policy", "mode"), SETUPS)
every_seed = pytest.mark.parametrize("seed", range(3))


def xml(properties):
    entries = (f"<property><name>{key}</name><value>{value}</value></property>" for key, value in properties.items())
    return "<configuration>\n{}\n</configuration>".format("\n".join(entries))


class Site:
    """A folder of random settings, and jobs that crowd its nodes."""

    def __init__(self, folder, policy, mode, seed):
        dice = self.dice = random.Random(seed)
        self.folder, self.conf, self.mode = folder, folder / "conf", mode
        self.nodes = f"{dice.randint(2, 3)} x 16G, 8 cpus"
        rows = [
            f"j{n},{dice.randrange(600)},u{dice.randrange(3)},root.{QUEUES[n % 3]},{dice.randint(30, 400)},"
            f"{dice.randint(1, 6)},{dice.choice([1, 2, 3])}G,{dice.randint(1, 2)}\n"
            for n in range(24)
        ]
        self.jobs = self.save("jobs.csv", "id,submit,user,queue,duration,tasks,memory,cpus\n" + "".join(rows))
        self.name, text, self.values, self.harm = getattr(self, policy)()
        self.file = self.save(f"conf/{self.name}", text)
        if policy != "share":
            site = {
                "yarn.resourcemanager.scheduler.class": f"org.apache.hadoop.yarn.server.resourcemanager.scheduler."
                f"{policy}.{policy.title()}Scheduler",
                "yarn.scheduler.minimum-allocation-mb": dice.choice([2048, 4096]),
                "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": dice.choice([2000, 5000]),
            }
            self.save("conf/yarn-site.xml", xml(site))
            self.save("conf/core-site.xml", xml({"fs.s3a.secret.key": "hush"}))
            self.values |= site

    def share(self):
        values = {f"queues.{queue}.weight": self.dice.randint(1, 4) for queue in QUEUES} | {
            "queues.lab.ant.guarantee": f'"{self.dice.randint(10, 40)}%"',
            "queues.lab.ant.users": '["u0", "u1", "u2", "secret"]',
            "queues.ops.user_maximum": f'"{self.dice.randint(4, 8)} cpus"',
            "scheduler.preempt_for_guarantees": self.dice.choice(["true", "false"]),
            "scheduler.grace": f'"{self.dice.randint(1, 60)}s"',
        }
        text = "".join(f"{key} = {value}\n" for key, value in values.items())
        return "treadle.toml", text + 'manager.store = "postgresql://hush"\n', values, "queues.lab.ant.maximum=2 cpus"

    def capacity(self):
        lab, ant = self.dice.randint(40, 70), self.dice.randint(30, 70)
        values = {"queues": "lab,ops", "lab.queues": "ant,bee", "lab.capacity": lab, "ops.capacity": 100 - lab}
        values |= {"lab.ant.capacity": ant, "lab.bee.capacity": 100 - ant, "ops.acl_submit_applications": "secret"}
        values |= {f"{queue}.user-limit-factor": self.dice.randint(2, 4) for queue in QUEUES}
        values = {f"{CAPACITY}root.{key}": value for key, value in values.items()}
        return "capacity-scheduler.xml", xml(values), values, f"{CAPACITY}root.lab.ant.max-parallel-apps=1"

    def fair(self):
        ant, bee, ops = weights = [self.dice.randint(1, 4) for _ in QUEUES]
        text = f"""<allocations><queue name="lab">
            <queue name="ant"><weight>{ant}</weight></queue><queue name="bee"><weight>{bee}</weight></queue></queue>
            <queue name="ops"><weight>{ops}</weight><aclSubmitApps>secret</aclSubmitApps></queue></allocations>"""
        values = {f"root.{queue}.weight": weight for queue, weight in zip(QUEUES, weights, strict=True)}
        return "fair-scheduler.xml", text, values, "root.lab.ant.maxRunningApps=1"

    def save(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name

    def load(self, **more):
        return treadle.load_scenario(self.jobs, **{"nodes": self.nodes, "conf": self.conf, "mode": self.mode} | more)

    def compare(self, *variants, goals=GOAL, **more):
        return treadle.compare(self.load(**more), *variants, goals=goals, workers=1)

    def renamed(self):
        """The new name sorts as the old did, since names break ties."""
        return self.save(
            "renamed" + self.file.suffix,
            self.file.read_text().replace("ant.", "ape.").replace('"ant"', '"ape"').replace("ant,", "ape,"),
        )


def times(outcome):
    return [(fate.job, fate.state, fate.start_ms, fate.finish_ms) for fate in outcome.jobs]


# A change that is none changes nothing.


@every_seed
@every_setup
def test_a_copy_or_a_present_value_changes_nothing(tmp_path, policy, mode, seed):
    site = Site(tmp_path, policy, mode, seed)
    copies = [
        shutil.copytree(site.conf, tmp_path / "whole"),
        site.save(f"part/{site.name}", site.file.read_text()).parent,
    ]
    copies += [
        site.save(f"copy{n}{path.suffix}", path.read_text()) for n, path in enumerate(sorted(site.conf.iterdir()))
    ]
    copies += [site.conf, site.file]
    key = site.dice.choice(sorted(site.values))
    others = [f"{key} = {site.values[key]}", "nodes=+0", "load=1", f"mode={mode}", "move=ops:ops"]
    comparison = site.compare(*(f"conf={path}" for path in copies), *others)
    baseline = comparison.outcomes[0]
    assert baseline.summary.overall.wait.p95_ms > 10_000 and baseline.summary.overall.states["finished"] == 24
    for outcome, contrast in zip(comparison.outcomes[1:], comparison.results, strict=True):
        assert (outcome.jobs, outcome.summary.cohorts) == (baseline.jobs, baseline.summary.cohorts), contrast.variant
        assert (contrast.diff.settings, contrast.diff.left_out, contrast.missed) == ([], [], []), contrast.variant


@every_seed
@every_setup
def test_a_renamed_queue_changes_nothing_and_hides_no_harm(tmp_path, policy, mode, seed):
    site = Site(tmp_path, policy, mode, seed)
    rename, harm = f"conf={site.renamed()}", site.harm.replace("ant", "ape")
    goals = [
        "mean turnaround in each queue <= +1%",
        "mean turnaround in lab.ant <= +1%",
        "mean turnaround in lab < +1%",
    ]
    comparison = site.compare(rename, [rename, harm], site.harm, goals=goals)
    baseline, renamed, hidden, plain = comparison.outcomes
    assert "root.lab.ape" in renamed.summary.queues
    assert comparison.results[0].diff.renamed == {"root.lab.ant": "root.lab.ape"}
    assert times(renamed) == times(baseline) and not comparison.results[0].missed
    assert times(hidden) == times(plain) and comparison.results[1].missed == comparison.results[2].missed
    assert any("in root.lab.ant" in miss for miss in comparison.results[1].missed)

    swept = treadle.sweep(site.load(), [rename, harm], goals=goals, workers=1)
    assert swept.points[0].missed == comparison.results[1].missed


@every_setup
def test_a_snapshot_gives_the_same_settings_without_files_or_secrets(tmp_path, policy, mode):
    site = Site(tmp_path, policy, mode, 0)
    settings = load_settings([site.conf], [site.harm])
    shutil.rmtree(site.conf)
    sent = msgspec.json.encode(settings.source.snapshot)
    again = Configuration.from_snapshot(msgspec.json.decode(sent, type=Snapshot)).settings()
    for section in ("scheduler", "queues", "groups", "yarn", "capacity", "fair"):
        assert getattr(again, section) == getattr(settings, section)
    assert b"hush" not in sent and b"secret" in sent
    public = without_access_lists(settings.source.snapshot)
    assert b"secret" not in msgspec.json.encode(public)
    assert Configuration.from_snapshot(public).settings().scheduler == settings.scheduler


# Every way of asking gives one answer.


@every_setup
def test_the_command_python_a_sweep_and_a_report_agree(tmp_path, policy, mode):
    site = Site(tmp_path, policy, mode, 3)
    changes = [site.harm, "nodes=+1"]
    comparison = site.compare(changes)
    words = [site.jobs, "--nodes", site.nodes, "--conf", site.conf, "--mode", mode, "--goal", GOAL, "--workers", 1]
    words = [*map(str, words), "--with", changes[0], "--and", changes[1]]
    printed, as_json = (CliRunner().invoke(compare_command, words + more) for more in ([], ["--json"]))
    assert (printed.stdout, printed.exit_code) == (f"{comparison}\n", int(not comparison.passed))
    assert json.loads(as_json.stdout)["variants"] == json.loads(msgspec.json.encode(comparison.results))

    (contrast,) = comparison.results
    swept = treadle.sweep(site.load(), changes, goals=GOAL, workers=1)
    (point,) = swept.points
    assert (point.summary, point.missed, point.diff) == (contrast.summary, contrast.missed, contrast.diff)
    alone = site.load(overrides=[site.harm], nodes=f"{int(site.nodes[0]) + 1}{site.nodes[1:]}").run().summary
    assert (alone.overall, alone.queues) == (contrast.summary.overall, contrast.summary.queues)

    (changed,) = contrast.diff.settings
    assert changed.key.endswith(site.harm.partition("=")[0].removeprefix("queues."))
    for text in (str(comparison), str(swept), *(Markup(render(each)).striptags() for each in (comparison, swept))):
        for fact in (changed.key, str(contrast.diff.baseline_cluster), str(contrast.diff.cluster)):
            assert fact in text


# Everything is honoured, refused, or named as left out.


def test_every_setting_is_on_the_list():
    """A new setting is refused in a what-if until `effects.PLAYED` says which modes play it."""
    keys = [key.replace(".NAME", "") for key, _ in every_key() if key.startswith(("scheduler.", "queues."))]
    for section, kind in {"yarn": YarnSettings, "capacity": CapacitySettings, "fair": FairSettings}.items():
        keys += [f"{section}.{name}" for name in kind.__struct_fields__]
    assert not set(keys) - set(PLAYED)
    assert {key.partition(".")[0] for key, _ in every_key()} <= {key.partition(".")[0] for key in PLAYED}
    assert not engines_for("scheduler.unheard_of") and not engines_for("unheard.of")


# A value for each setting that is drastic enough to show in any crowded replay.
DRASTIC = {
    "scheduler.half_life": "10h",
    "queues.lab.weight": "100",
    "queues.lab.bee.guarantee": "90%",
    "queues.ops.users": "u0",
    "queues.lab.maximum": "4 cpus",
    "queues.lab.user_maximum": "2 cpus",
    "queues.lab.maximum_by_user.u1": "2 cpus",
    "queues.lab.max_running_jobs": "1",
    "queues.lab.user_max_running_jobs": "1",
    "queues.lab.max_running_jobs_by_user.u1": "0",
    "queues.lab.default_time": "1m",
    "queues.lab.max_time": "1m",
    "scheduler.free_retries": "9",
    "manager.lease": "1m",
    "manager.max_user_jobs": "1",
    "node.resources": "1T",
    "replay.node_size": "1T",
    "scheduler.unheard_of": "1",
    "yarn.nodemanager.resource.memory-mb": "99999",
    "yarn.resourcemanager.am.max-attempts": "5",
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "30000",
    "yarn.resourcemanager.reservation-system.enable": "true",
    "yarn.log-aggregation-enable": "true",
}


@every_setup
def test_a_setting_changes_the_replay_or_is_refused(tmp_path, policy, mode):
    site = Site(tmp_path, policy, mode, 1)
    scenario, refused = site.load(), set()
    for key, value in DRASTIC.items():
        try:
            comparison = treadle.compare(scenario, f"{key}={value}", workers=1)
        except InputError as error:
            assert key in str(error)
            refused.add(key)
        else:
            assert times(comparison.outcomes[0]) != times(comparison.outcomes[1]), key
            assert len(comparison.results[0].diff.settings) == 1
    assert ("queues.lab.max_running_jobs" in refused) == (mode == "yarn")
    assert ("queues.lab.weight" in refused) == (policy != "share")


@every_setup
def test_a_files_setting_that_is_not_played_is_named(tmp_path, policy, mode):
    site = Site(tmp_path, policy, mode, 1)
    more = site.save("more.toml", "[queues.lab]\nmax_running_jobs = 1\nweight = 3")
    replay = site.load(conf=[site.conf, more]).run()
    for key in ("queues.root.lab.max_running_jobs", "queues.root.lab.weight"):
        played = engine_of(replay.settings, mode) in engines_for(key)
        assert played != any(key in warning for warning in replay.summary.warnings)


OPTIONS = {
    "time_limit_ms": 60_000,
    "lifetime_ms": 60_000,
    "max_running": 1,
    "held": True,
    "gang": True,
    "preemptible": True,
    "notice_ms": 1000,
    "grace_ms": 1000,
    "open": True,
    "master_label": "x",
}


@pytest.mark.parametrize("option", OPTIONS)
def test_yarn_mode_plays_refuses_or_names_a_jobs_option(tmp_path, option):
    scenario = Site(tmp_path, "capacity", "yarn", 0).load()
    jobs = [replace(job, spec=replace(job.spec, **{option: OPTIONS[option]})) for job in scenario.workload.jobs]
    changed = replace(scenario, workload=replace(scenario.workload, jobs=jobs))
    if option in options.PLAYED:
        assert changed.run().jobs() != scenario.run().jobs()
    elif option in options.LEFT_OUT:
        assert option.removesuffix("_ms") in changed.run().summary.warnings[-1]
    else:
        with pytest.raises(InputError, match="which YARN mode does not model"):
            changed.run()


def test_yarn_mode_plays_cpus_without_memory_at_the_default_size_and_says_so(tmp_path):
    scenario = Site(tmp_path, "capacity", "yarn", 0).load()

    def by_cpus(spec):
        stages = tuple(tuple(replace(tasks, proportional=("memory",)) for tasks in stage) for stage in spec.stages)
        return replace(spec, stages=stages) if all(each.memory_follows_cpus for each in sum(stages, ())) else spec

    jobs = [replace(job, spec=by_cpus(job.spec)) for job in scenario.workload.jobs]
    replay = replace(scenario, workload=replace(scenario.workload, jobs=jobs)).run()
    assert replay.jobs() == scenario.run().jobs()
    assert "the memory that --cpus brings" in replay.summary.warnings[-1]


def test_yarn_modes_lists_name_only_real_options():
    assert {*JobSpec.__struct_fields__, *Tasks.__struct_fields__} >= options.PLAYED | options.LEFT_OUT


@pytest.mark.parametrize("mode", ["native", "yarn"])
def test_a_service_runs_for_its_lifetime(write, mode):
    jobs = write("jobs.csv", "id,queue,duration,service,lifetime\na,adhoc,1m,true,10m\n")
    conf = Path(__file__).parents[2] / "examples" / "starved"
    replay = treadle.replay_trace(jobs, nodes="1 x 64G", conf=conf, mode=mode)
    (job,) = replay.jobs()
    assert job["state"] == "finished" and 600_000 <= job["finish_ms"] <= 610_000
    assert len(replay.containers()) in (10, 11)
