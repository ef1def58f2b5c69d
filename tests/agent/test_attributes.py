import asyncio
import platform

import psutil
import pytest

from treadle.agent.machine import AttributeReporter, discover
from treadle.model.attributes import NODE_PREFIX, Attribute, check_attribute
from treadle.model.errors import InputError
from treadle.model.settings.node import AttributeSettings


def values(attributes):
    return {attribute.name: attribute.value for attribute in attributes}


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "report"

    def write(body):
        (draft := tmp_path / "draft").write_text(f"#!/bin/sh\n{body}\n")
        draft.chmod(0o755)
        return str(draft.replace(path))

    return write


def test_this_machine():
    found = discover()
    for attribute in found:
        check_attribute(attribute)
    assert values(found)["node.arch"] == platform.machine()
    assert values(found)["node.os"] == platform.freedesktop_os_release()["ID"]


@pytest.mark.parametrize(
    ("cpuinfo", "cpu"),
    [
        (
            "model\t\t: 85\nmodel name\t: Xeon(R)  Gold\nflags\t\t: fpu avx2 avx512f smep\npower management:\n",
            {"node.cpu.model": "Xeon(R) Gold", "node.cpu.avx2": "true", "node.cpu.avx512f": "true"},
        ),
        ("Features\t: fp asimd sve2\nCPU part\t: 0xd4f\n", {"node.cpu.asimd": "true", "node.cpu.sve2": "true"}),
    ],
)
def test_cpus(tmp_path, cpuinfo, cpu):
    (tmp_path / "cpuinfo").write_text(cpuinfo)
    assert values(each for each in discover(tmp_path / "cpuinfo") if each.name.startswith("node.cpu.")) == cpu


def test_drivers_settings_and_script_are_merged(script):
    settings = AttributeSettings("zone=a,row=1", script('echo "NODE_ATTRIBUTE:zone,STRING,$1"'), ("b; c",))
    reporter = AttributeReporter(settings)
    assert asyncio.run(reporter.refresh())
    assert not asyncio.run(reporter.refresh())
    merged = reporter.merged([Attribute("cuda", "12.2", "version")])
    assert values(merged).items() >= {"zone": "b; c", "row": "1", "node.cuda": "12.2"}.items()
    assert {attribute.prefix for attribute in merged} == {NODE_PREFIX}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("echo NODE_ATTRIBUTE:zone=b; exit 3", "exited with status 3"),
        ("echo; echo NODE_ATTRIBUTE:zone,STRING,b,c", "line 2"),
        ("yes", "printed more than"),
    ],
)
def test_a_bad_run_keeps_the_last_report(script, caplog, body, cause):
    reporter = AttributeReporter(AttributeSettings(script=script("echo NODE_ATTRIBUTE:zone=a")))
    asyncio.run(reporter.refresh())
    script(body)
    assert not asyncio.run(reporter.refresh())
    assert values(reporter.merged())["zone"] == "a"
    assert cause in caplog.text


def test_a_slow_script_is_killed(script, caplog):
    before = psutil.Process().children()
    assert not asyncio.run(AttributeReporter(AttributeSettings(script=script("sleep 600"), timeout_ms=50)).refresh())
    assert "ran for more than 0.05 s" in caplog.text
    assert set(psutil.Process().children()) <= set(before)


def test_the_script_is_rerun(script):
    async def watch():
        reporter = AttributeReporter(AttributeSettings(script=script("echo NODE_ATTRIBUTE:zone=a"), interval_ms=10))
        await reporter.refresh()
        changed = asyncio.Event()
        watching = asyncio.create_task(reporter.watch(changed.set))
        script("true")
        await changed.wait()
        watching.cancel()
        return values(reporter.merged())

    assert "zone" not in asyncio.run(watch())


@pytest.mark.parametrize("key", ["script", "values"])
def test_bad_settings_name_their_key(key):
    with pytest.raises(InputError, match=f"node.attributes.{key}"):
        AttributeReporter(AttributeSettings(**{key: "/no/such"}))
