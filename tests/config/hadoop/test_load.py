import json

import pytest

from treadle.config.load import Configuration, load_settings
from treadle.model.errors import InputError
from treadle.model.resources import Resources

C = "yarn.scheduler.capacity."
QUEUES = {f"{C}root.queues": "etl,web", f"{C}root.etl.capacity": 25, f"{C}root.web.capacity": 75}
FAIR = {
    "yarn.resourcemanager.scheduler.class": "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"
}
ALLOCATIONS = '<allocations><queue name="lab"><queue name="a"><weight>2</weight></queue></queue></allocations>'


def xml(properties):
    lines = (f"<property><name>{key}</name><value>{value}</value></property>\n" for key, value in properties.items())
    return f"<configuration>\n{''.join(lines)}</configuration>"


@pytest.fixture
def folder(tmp_path):
    def folder(**files):
        for name, content in files.items():
            (tmp_path / f"{name.replace('_', '-')}.xml").write_text(
                content if isinstance(content, str) else xml(content)
            )
        return [tmp_path]

    return folder


def test_a_folder_with_treadles_own_file_beside_it(folder, tmp_path):
    (tmp_path / "treadle.toml").write_text('[replay]\nmaster_size = "3G"')
    paths = folder(
        core_site={"small": 512, "hadoop.user.group.static.mapping.overrides": "ann=lab,staff;bob=;"},
        yarn_site={"yarn.scheduler.minimum-allocation-mb": "${small}", "yarn.nodemanager.resource.memory-mb": 65536},
        resource_types={"yarn.resource-types": "yarn.io/gpu,disk", "yarn.resource-types.disk.units": "G"},
        node_resources={"yarn.nodemanager.resource-type.yarn.io/gpu": 4, "yarn.nodemanager.resource-type.disk": "2T"},
        sls_runner={"yarn.sls.container.memory.mb": 2048, "yarn.sls.am.container.vcores": 2},
        capacity_scheduler=QUEUES
        | {f"{C}resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"},
    )
    settings = load_settings(paths)
    assert settings.yarn.minimum == Resources(512, 1000)
    assert settings.replay.node_size == Resources(65_536, 8000, (("disk", 2_000_000), ("gpu", 4000)))
    assert (settings.replay.container_size, settings.replay.master_size) == (
        Resources(2048, 1000),
        Resources(3072, 2000),
    )
    assert settings.groups == {"ann": ("lab", "staff"), "bob": ()}
    assert settings.origins[f"{C}root.web.capacity"].line == 4
    assert settings.warnings == ()
    assert load_settings(paths, ["small=256"]).yarn.minimum.memory_mib == 256


def test_a_saved_reply_is_the_same_as_its_xml(folder, tmp_path):
    reply = tmp_path / "reply"
    reply.write_text(json.dumps({"property": [{"name": k, "value": v} for k, v in QUEUES.items()]}, indent=1))
    settings = load_settings([reply])
    assert settings.capacity == load_settings(folder(capacity_scheduler=QUEUES)).capacity
    assert settings.origins[f"{C}root.etl.capacity"].line == 8


def test_a_json_array_is_not_a_saved_reply(tmp_path):
    (path := tmp_path / "jobs.json").write_text("[{}]")
    with pytest.raises(InputError, match='has no "property" list'):
        load_settings([path])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"property": [\n{"name": ', "line 2: is not valid JSON"),
        ('{"scheduler": {}}', 'has no "property" list'),
        ('{"property": [{"value": "1"}]}', 'property 1: must have a "name"'),
        ("<html/>", "line 1: <html>: is not Hadoop's"),
        ("", "is not well-formed XML"),
    ],
)
def test_a_file_of_the_wrong_kind(folder, tmp_path, text, message):
    folder(wrong=text)
    with pytest.raises(InputError, match=message):
        load_settings([tmp_path / "wrong.xml"])


def test_only_the_chosen_schedulers_file_is_read(folder):
    assert load_settings(folder(yarn_site=FAIR, capacity_scheduler="junk", fair_scheduler=ALLOCATIONS)).fair
    settings = load_settings(folder(yarn_site={}, capacity_scheduler=QUEUES, fair_scheduler="junk"))
    assert settings.capacity
    assert "so the allocation file is not read" in settings.warnings[0]


def test_the_allocation_file_is_found_in_a_copied_folder(folder):
    paths = folder(yarn_site=FAIR | {"yarn.scheduler.fair.allocation.file": "/far/away/pools.xml"}, pools=ALLOCATIONS)
    assert load_settings(paths).fair.queues["root.lab.a"].weight == 2


def test_overrides_reach_the_allocation_file_and_leave_it_as_it_was(folder):
    configuration = Configuration(folder(fair_scheduler=ALLOCATIONS))
    fair = configuration.settings(["root.lab.a.weight=5", "user.j.doe.maxRunningApps=2", "queueMaxAppsDefault=9"]).fair
    assert (fair.queues["root.lab.a"].weight, fair.user_max_running_jobs, fair.max_running_jobs) == (5, {"j.doe": 2}, 9)
    assert configuration.settings().fair.queues["root.lab.a"].weight == 2
    with pytest.raises(InputError, match="has no queue labs; did you mean lab"):
        configuration.settings(["root.labs.weight=1"])
    with pytest.raises(InputError, match="did you mean weight"):
        configuration.settings(["root.lab.wieght=1"])


def test_a_size_from_the_simulator_does_not_change_the_policy():
    settings = load_settings((), ["yarn.sls.nm.vcores=4"])
    assert (settings.replay.node_size.cpu_milli, settings.capacity, settings.warnings) == (4000, None, ())


@pytest.mark.parametrize(
    ("key", "warning"),
    [
        (f"{C}root.etl.user-limit-facter", f"did you mean {C}root.etl.user-limit-factor?"),
        (f"{C}root.etl.disable-preemption", f"did you mean {C}root.etl.disable_preemption?"),
        (f"{C}etl.user-limit-factor", f"did you mean {C}root.etl.user-limit-factor?"),
        (
            f"{C}root.etls.maximum-capacity",
            "root.queues does not list etls, so its keys have no effect; did you mean etl?",
        ),
        (f"{C}root.maximum-applications", "root has children"),
        ("yarn.schedular.minimum-allocation-mb", "did you mean yarn.scheduler.minimum-allocation-mb?"),
        ("yarn.nodemanager.resource-type.fpga", "yarn.resource-types does not list fpga"),
        (f"{C}lazy-preemption-enabled", "is not modelled"),
        (f"{C}something-new", "has no effect here"),
    ],
)
def test_keys_that_look_as_if_they_should_matter(folder, key, warning):
    [found] = load_settings(folder(capacity_scheduler=QUEUES | {key: "true"})).warnings
    assert f"line 5: {key}: " in found
    assert warning in found


def test_keys_that_do_not_matter_draw_no_warning(folder):
    site = {"yarn.nodemanager.log-dirs": "/logs", "yarn.scheduler.fair.preemption": "true", "dfs.replication": 3}
    queues = QUEUES | {f"{C}lazy-preemption-enabled": "false", f"{C}application.fail-fast": "true"}
    assert load_settings(folder(yarn_site=site, capacity_scheduler=queues)).warnings == ()


@pytest.mark.parametrize("override", [f"{C}root.etl.capasity=5", "root.etl.capacity=5", "nonsense=1"])
def test_a_mistaken_override_is_refused(folder, override):
    with pytest.raises(InputError, match=r"^--set: "):
        load_settings(folder(capacity_scheduler=QUEUES), [override])


def test_asynchronous_scheduling_is_an_approximation(folder):
    paths = folder(capacity_scheduler=QUEUES)
    [approximation] = load_settings(paths, [f"{C}schedule-asynchronously.enable=true"]).approximations
    assert approximation.startswith("YARN mode is not exact: asynchronous scheduling is played as")
    assert load_settings(paths).approximations == ()


def test_the_public_site_files(data):
    refused = set()
    for kind in ("yarn-site", "resource-types", "node-resources", "sls-runner"):
        for path in (data / "configs" / kind).iterdir():
            try:
                load_settings([path])
            except InputError:
                refused.add(f"{kind}/{path.name}")
    assert refused == {"yarn-site/dimajix.xml"}  # a template, with its blanks not filled in
