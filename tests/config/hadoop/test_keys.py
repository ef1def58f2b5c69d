"""The NodeManager's settings, and the verdict on each of YARN's keys."""

import getpass
import json

import pytest
from click.testing import CliRunner

from tests.oracle.scenarios import CAPACITY, hadoop_xml
from treadle.cli.group import treadle
from treadle.cli.setup.yarn import enable
from treadle.config.hadoop import verdicts
from treadle.config.load import for_daemon, load_settings
from treadle.config.native.schema import every_key
from treadle.model.errors import InputError
from treadle.model.resources import Resources
from treadle.model.settings.node import HealthScript

N = "yarn.nodemanager."


@pytest.fixture
def load(tmp_path):
    def load(properties, *overrides):
        (tmp_path / "yarn-site.xml").write_text(hadoop_xml(properties))
        return load_settings([tmp_path], overrides)

    return load


def test_only_what_the_files_name_is_not_measured(load):
    site = {f"{N}resource.memory-mb": 6144, f"{N}resource.cpu-vcores": -1}
    assert load(site).node.resources == Resources(6144)
    assert load(site, "node.resources=2 cpus").node.resources == Resources(6144, 2000)
    assert load(site | {f"{N}resource-type.memory-mb": "4Gi"}).node.resources == Resources(4096)
    assert load({f"{N}resource.system-reserved-memory-mb": 0}).node.reserved_memory_mib == 0


def test_gpus_are_a_count_only_without_the_plugin(load):
    site = {"yarn.resource-types": "yarn.io/gpu", f"{N}resource-type.yarn.io/gpu": 2}
    assert load(site).node.resources.named_milli == (("gpu", 2000),)
    assert load(site | {f"{N}resource-plugins": "yarn.io/gpu"}).node.resources == Resources()


def test_allowed_gpus_go_by_their_minor_numbers(load):
    key = f"{N}resource-plugins.gpu.allowed-gpu-devices"
    assert load({key: "0:0, 1:1,\n 3:4"}).node.devices.allowed_gpus == (0, 1, 4)
    assert load({key: "auto"}).node.devices.allowed_gpus is None
    with pytest.raises(InputError, match=f"line 2: {key}: '0' is not INDEX:MINOR"):
        load({key: "0,1"})


def test_several_health_scripts(load):
    site = {"scripts": "disk,net,none", "interval-ms": 5000, "disk.path": "/disk", "disk.opts": "-a,b"}
    site |= {"net.path": "file:///home/${user.name}/net", "net.interval-ms": 70, "net.timeout-ms": 80}
    assert load({f"{N}health-checker.{key}": value for key, value in site.items()}).node.health.scripts == (
        HealthScript(("/disk", "-a", "b"), 5000),
        HealthScript((f"/home/{getpass.getuser()}/net",), 70, 80),
    )


def test_a_partition_and_lists_of_hosts(load, tmp_path):
    site = {f"{N}node-labels.provider": "config", f"{N}node-labels.provider.configured-node-partition": "big"}
    site |= {"yarn.resourcemanager.nodes.include-path": "/etc/in", "yarn.resourcemanager.nodes.exclude-path": "out"}
    settings = load(site)
    assert settings.node.labels == ("big",)
    assert (settings.manager.include_file, settings.manager.exclude_file) == ("/etc/in", str(tmp_path / "out"))


def test_folders(load):
    node = load({f"{N}local-dirs": "/a/yarn,\n file:///b/yarn,", f"{N}log-dirs": "/a/logs,/b/logs"}).node
    assert (node.local_dirs, node.logs.folder) == (("/a/yarn", "/b/yarn"), "/a/logs")
    node = load({f"{N}local-dirs": "${hadoop.tmp.dir}/nm-local-dir", f"{N}log-dirs": "${yarn.log.dir}/userlogs"}).node
    assert (node.local_dirs, node.logs.folder) == ((), "")
    warnings = load({f"{N}local-dirs": "/a,${disk2}/yarn,$HOME/yarn"}).warnings
    assert sum("local-dirs: an agent cannot use $" in each for each in warnings) == 2


def test_check_lists_every_key(load, tmp_path):
    site = {f"{N}resource.memory-mb": 6144, f"{N}log.retain-seconds": 9, f"{N}vmem-pmem-ratio": 4, "yarn.new": "secret"}
    site |= {f"{CAPACITY}root.queues": "a", f"{CAPACITY}root.a.capacity": 100, f"{CAPACITY}root.a.stat": "STOPPED"}
    load(site | {"yarn.http.policy": "HTTPS_ONLY", "dfs.replication": 3})
    printed, as_json = (CliRunner().invoke(treadle, ["check", str(tmp_path), *more]) for more in ([], ["--json"]))
    assert [" ".join(line.split()) for line in printed.stdout.partition("NOTE\n")[2].splitlines()] == [
        f"{CAPACITY}root.* honoured 2 keys, which --json lists",
        f"{N}resource.memory-mb honoured",
        f"{N}log.retain-seconds replaced by node.logs.retention",
        "yarn.new unsupported",
        f"{N}vmem-pmem-ratio unsupported Treadle does not limit virtual memory",
        f"{CAPACITY}root.a.stat unsupported is not a setting; did you mean {CAPACITY}root.a.state?",
        "yarn.http.policy unsupported (unsafe) Treadle does not encrypt YARN's protocols",
    ]
    assert printed.stdout.startswith("Valid for replay only.")
    assert (printed.exit_code, "so no manager or agent starts" in printed.stderr) == (0, True)
    assert [each["key"] for each in json.loads(as_json.stdout)["keys"]] == [*site, "yarn.http.policy"]
    assert "secret" not in as_json.stdout


@pytest.mark.parametrize(("names", "verdict"), [("mapreduce_shuffle", "honoured"), ("mapreduce_shuffle,s", "replaced")])
def test_only_the_shuffle_is_built_in(load, names, verdict):
    (key,) = load({f"{N}aux-services": names}).yarn_keys
    assert key.verdict == verdict


def test_check_says_what_to_write_for_each_listed_service_until_it_is_written(load, tmp_path):
    def warnings():
        found = json.loads(CliRunner().invoke(treadle, ["check", str(tmp_path), "--json"]).stdout)["warnings"]
        return [each for each in found if "aux-services" in each]

    site = {f"{N}aux-services": "mapreduce_shuffle, spark2_shuffle,\n tez_shuffle", "spark.shuffle.service.port": 7447}
    load(site)
    spark, tez = warnings()
    assert "line 2" in spark and "tez.am.shuffle.auxiliary-service.id" in tez
    (tmp_path / "treadle.toml").write_text("[node.aux_services]\n" + spark.rpartition(": ")[2])
    assert "port=7447 org.apache.spark" in load(site).node.aux_services["spark2_shuffle"][2]
    assert warnings() == [tez]
    assert "cannot host it" in load(site | {"spark.authenticate": "TRUE"}).yarn_services["spark2_shuffle"]


def test_check_warns_of_a_list_of_hosts_that_a_manager_would_refuse(load, tmp_path):
    load({"yarn.resourcemanager.nodes.exclude-path": "yarn.exclude"})
    assert "yarn.exclude: the settings name this list" in CliRunner().invoke(treadle, ["check", str(tmp_path)]).stderr


def test_what_replaces_a_key_exists():
    known = {name for name, _ in every_key()} | {f"treadle yarn enable {each.opts[0]}" for each in enable.params}
    assert {*verdicts._REPLACED} - known == {"treadle web", "yarn rmadmin -refreshNodes -g SECONDS"}


@pytest.mark.parametrize(
    ("key", "unsafe", "harmless"),
    [
        ("hadoop.security.authentication", " Kerberos ", "SIMPLE"),
        ("hadoop.rpc.protection", "integrity,privacy", "privacy, authentication"),
        ("mapreduce.shuffle.ssl.enabled", "true", "false"),
        ("yarn.webapp.filter-entity-list-by-user", "true", "false"),
        (f"{N}runtime.linux.sandbox-mode", "enforcing", "disabled"),
        (f"{N}resource.memory-mb", "0", "1024"),
    ],
)
def test_a_daemon_refuses_what_it_cannot_safely_ignore(load, key, unsafe, harmless):
    with pytest.raises(InputError, match=f"yarn-site.xml: line 2: {key}: Treadle .* no manager or agent starts"):
        for_daemon(load({key: unsafe}))
    for_daemon(load({key: unsafe}, f"{key}={harmless}"))
