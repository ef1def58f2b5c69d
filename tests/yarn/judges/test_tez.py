import random
from collections import Counter

from tests.yarn.conftest import NODES
from tests.yarn.hadoop import java, output_of
from tests.yarn.judges.applications import tez, tez_settings
from tests.yarn.rig import job_of


def test_a_dag_of_three_stages_shuffles_between_nodes(yarn, site, command, tmp_path):
    choose = random.Random(1).choices
    texts = [choose([f"word{number}" for number in range(500)], k=20_000) for _ in range(2)]
    (tmp_path / "texts").mkdir()
    for number, words in enumerate(texts):
        (tmp_path / f"texts/{number}").write_text(" ".join(words))
    # No two tasks fit on one node, and each has a container of its own.
    apart = {"tez.task.resource.memory.mb": 2560, "tez.am.container.reuse.enabled": "false"}
    conf = site(tez_settings() | apart)
    dag = "orderedwordcount", "-disableSplitGrouping", f"file://{tmp_path}/texts", f"file://{tmp_path}/counts", 2
    output_of(java(conf, "org.apache.tez.examples.ExampleDriver", *dag, jars=[f"{tez()}/*"]))

    (part,) = (tmp_path / "counts").glob("part-*")
    counts = {word: int(count) for word, count in map(str.split, part.read_text().splitlines())}
    assert counts == Counter(word for words in texts for word in words)
    assert [*counts.values()] == sorted(counts.values())
    application = yarn.latest_application()
    assert yarn.client.wait(job_of(application)).state == "finished"
    fetches = command("logs", "-applicationId", application, "-log_files_pattern", "syslog_attempt")
    assert all(f"http://{address}:" in fetches for address in NODES.values())
