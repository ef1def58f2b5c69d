"""Whatever is done to a file, it replays or is refused with a message."""

import gzip
import os
import random
import re
from contextlib import suppress

import pytest

from treadle import InputError, replay_trace
from treadle.traces.formats import FORMATS

ROUNDS = int(os.environ.get("TREADLE_TEST_ROUNDS", 15))
SAMPLES = {
    "traces/rumen/wordcount.json.gz": None,
    "traces/sls/sls_dag.json": None,
    "traces/synth/syn_generic.json": None,
    "traces/dynoyarn/workload-example.json": None,
    "traces/jhist/job_2.4.0-FAILED.jhist": None,
    "traces/spark/eventlog_4nodes_8cores_dynamic_alloc.gz": 9,  # lines
    "traces/sacct/xdmod-phillips.log": 4,
    "traces/swf/hpc2n.swf": 27,
    "traces/swim/FB-2009_samples_24_times_1hr_0.tsv": 4,
    "traces/gpu-other/philly_103959.csv": 4,
    "traces/alibaba-gpu-2023/openb_pod_list_gpuspec33.csv": 12,
    "yarn-3.4.1/rest/app-finished.json": None,
    "yarn-3.4.1/rest/apps.xml": None,
    "yarn-3.4.1/rm-log/resourcemanager.log": 110,
    "yarn-3.4.1/jhist/*.jhist": None,
}
VALUES = (b"0", b"-1", b"", b"9" * 18, b"9" * 40, b"1e9", b"null", b"x", b"[]", b"\xff", b"\n")


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_never_gives_a_traceback(data, save, name):
    content = next(data.glob(name)).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    content = b"".join(content.splitlines(keepends=True)[: SAMPLES[name]])
    dice, words = random.Random(name), list(re.finditer(rb"\d+|true|false", content))
    for format in FORMATS:
        with suppress(InputError):
            replay_trace(save(content), format=format)
    for _ in range(ROUNDS):
        word = dice.choice(words)
        rest = content[word.end() :] if dice.random() < 0.9 else b""
        with suppress(InputError):
            assert str(replay_trace(save(content[: word.start()] + dice.choice(VALUES) + rest))).startswith("Replayed")
