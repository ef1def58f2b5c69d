import random
import subprocess
from collections import Counter

import pytest

from tests.yarn.hadoop import QUICK_START, hadoop_jars, hdfs_in, java
from tests.yarn.rig import job_of


@pytest.mark.timeout(900)
def test_words_on_hdfs_are_counted_through_our_shuffle(yarn, jdk, tmp_path):
    choose = random.Random(1).choices
    texts = [choose([f"word{number}" for number in range(500)], k=20_000) for _ in range(2)]
    (tmp_path / "texts").mkdir()
    for number, words in enumerate(texts):
        (tmp_path / f"texts/{number}").write_text(" ".join(words))
    settings = {
        "dfs.replication": 1,
        "mapreduce.client.submit.file.replication": 1,
        "mapreduce.application.classpath": hadoop_jars(),
        "mapreduce.client.completion.pollinterval": 200,
        "yarn.app.mapreduce.am.resource.mb": 1024,
        "yarn.app.mapreduce.am.command-opts": QUICK_START,
        # No two fit on one node, so the reducers must fetch from both.
        **{f"mapreduce.{task}.memory.mb": 2560 for task in ("map", "reduce")},
        **{f"mapreduce.{task}.java.opts": QUICK_START for task in ("map", "reduce")},
    }
    with hdfs_in(tmp_path) as hdfs:
        options = [f"-D{name}={value}" for name, value in (settings | {"fs.defaultFS": hdfs}).items()]
        subprocess.run(java(yarn.conf, "WordCount", *options, tmp_path / "texts", tmp_path / "counts"), check=True)
        (application,) = yarn.get("apps?applicationTypes=mapreduce")["apps"]["app"]
        job = yarn.client.wait(job_of(application["id"]))

    parts = [part.read_text().splitlines() for part in (tmp_path / "counts").glob("part-*")]
    assert len(parts) == 2 and all(parts)
    counts = {word: int(count) for part in parts for word, count in map(str.split, part)}
    assert counts == Counter(word for words in texts for word in words)
    assert job.state == "finished"
    assert {task["node"] for task in yarn.cluster.head.json("tasks", job.id)[1:3]} == {"left", "right"}
    assert "Job Transitioned from COMMITTING to SUCCEEDED" in yarn.logs(job.id, "--task=-1")
