import shutil
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from docs.reference.generate import metrics
from tests.live.rig import until


def test_metrics_follow_the_conventions(make_cluster, needs):
    needs(shutil.which("promtool"), "promtool")
    cluster = make_cluster()
    node = cluster.add_node("a", '[[node.devices.listed]]\nkind = "gpu"\ncount = 2')

    def scrape():
        text = cluster.http("/metrics")[1]
        checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
        samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
        return {(each.name.removeprefix("treadle_"), *each.labels.values()): each.value for each in samples}

    idle = scrape()
    assert set(metrics()) <= {f"treadle_{name}" for name, *_ in idle}
    job = cluster.submit("sleep 600", gpus=1, cpus=1.5)
    busy = scrape()
    expected = {
        ("jobs", "root.default", "running"): (0, 1),
        ("queue_used_memory_bytes", "root.default"): (0, 100 * 2**20),
        ("queue_used_cpus", "root.default"): (0, 1.5),
        ("queue_used_devices", "root.default", "gpu"): (0, 1),
        ("node_free_devices", "a", "gpu"): (2, 1),
        ("devices", "gpu", "a", "held"): (0, 1),
        ("nodes", "down"): (0, 0),
    }
    assert {series: (idle[series], busy[series]) for series in expected} == expected
    cluster.client.kill(job)
    cluster.client.wait(job)
    node.stop("agent")
    node.configure('[node]\nname = "a"')
    node.start("agent")
    until(lambda: not cluster.client.nodes()[0].devices)
    assert idle.keys() == busy.keys() == scrape().keys()
