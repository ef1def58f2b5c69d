"""Small files that expand to a great deal, Spark's codecs and sizes, and a folder with one bad file."""

import gzip
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from treadle.traces import trace

ROWS = 3_000_000
TINY_RECORDS = {
    "csv": (b"submit,duration\n", b"0,1\n"),
    "blank lines": (b"submit,duration\n0,1\n", b"\n"),
    "sacct": (b"JobID|Start|Elapsed|NCPUS\n", b"1|1700000000|1|1\n"),
    "sls": (b"", b'{"job.id":1}'),
    "array": (b'[{"job.id":1}', b",{}"),
    "rumen": (b'{"jobID":"a","mapTasks":[{}', b",{}"),
    "xml": (b"<apps>", b"<a/>"),
}


@pytest.mark.parametrize("name", TINY_RECORDS)
def test_a_flood_of_tiny_records_is_refused_before_it_fills_memory(refusal, save, monkeypatch, name):
    monkeypatch.setattr("treadle.traces.source.FREE_RECORDS", 1000)
    head, record = TINY_RECORDS[name]
    path = save(gzip.compress(head + record * (ROWS // (1 + len(record) // 8)), 6))
    tracemalloc.start()
    message = refusal(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert message.endswith("records; unpack it, or raise replay.max_expansion")
    assert peak < 64 << 20


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("submit,duration\n", "{},1\n"),
        ("JobID|Start|Elapsed|NCPUS\n", "{}|1700000000|1|1\n"),
        ("name,cpu_milli,memory_mib,num_gpu\n", "p{},1,1,0\n"),
    ],
)
def test_too_many_jobs_are_refused_at_the_first_one_over(refusal, monkeypatch, head, row):
    monkeypatch.setattr(trace, "MAX_JOBS", 10)
    message = refusal(head + "".join(map(row.format, range(100))))
    assert message == "trace0: line 12: more than the limit of 10 jobs"


def test_a_row_may_not_be_endless(refusal):
    assert refusal("submit,duration\n" + "," * (3 << 20)) == "trace0: a line is over the limit of 1 MiB"


PACK = """
import java.io.*;
class Pack {
    public static void main(String[] paths) throws IOException {
        try (var lz4 = new net.jpountz.lz4.LZ4BlockOutputStream(new FileOutputStream(paths[0] + ".lz4"), 32768);
             var snappy = new org.xerial.snappy.SnappyOutputStream(new FileOutputStream(paths[0] + ".snappy"))) {
            new FileInputStream(paths[0]).transferTo(lz4);
            new FileInputStream(paths[0]).transferTo(snappy);
        }
    }
}
"""


def test_logs_that_sparks_own_libraries_packed(read, refusal, save, data):
    jars = Path(pytest.importorskip("pyspark").__file__).with_name("jars")
    if not shutil.which("javac"):
        pytest.skip("needs a JDK")
    plain = save(gzip.decompress((data / "traces/spark/eventlog_4nodes_8cores_dynamic_alloc.gz").read_bytes()), "log")
    libraries = ":".join(str(next(jars.glob(name))) for name in ("lz4-java-*", "snappy-java-*"))
    subprocess.run(["java", "-cp", libraries, save(PACK, "Pack.java"), plain], check=True)
    for packed in (plain.with_suffix(".lz4"), plain.with_suffix(".snappy")):
        assert read(packed) == read(plain)
        assert refusal(packed.read_bytes()[:-1000]) == "trace0: the compressed file is cut off"


@pytest.mark.parametrize(
    ("properties", "memory_mib"),
    [
        ({}, 11264),
        ({"spark.executor.memoryOverheadFactor": "0.5"}, 15360),
        ({"spark.executor.memoryOverheadFactor": "0.5", "spark.executor.memoryOverhead": "1g"}, 11264),
        ({"spark.executor.minMemoryOverhead": "2g"}, 12288),
        ({"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}, 12288),
        ({"spark.memory.offHeap.size": "1g"}, 11264),
    ],
)
def test_an_executors_overhead(read, properties, memory_mib):
    events = [
        {"Event": "SparkListenerEnvironmentUpdate", "Spark Properties": {"spark.executor.memory": "10g"} | properties},
        {"Event": "SparkListenerApplicationStart", "Timestamp": 1000},
        {"Event": "SparkListenerExecutorAdded", "Timestamp": 2000, "Executor ID": "1", "Executor Info": {}},
        {"Event": "SparkListenerApplicationEnd", "Timestamp": 9000},
    ]
    assert max(tasks.size.memory_mib for _, tasks, _ in read(events).jobs[0].groups()) == memory_mib


@pytest.mark.parametrize("pattern", ["traces/jhist/*TeraGen*", "yarn-3.4.1/jhist/*.jhist"])
@pytest.mark.parametrize("kept", [0.02, 0.9])
def test_one_cut_off_history_file_does_not_spoil_its_folder(read, refusal, save, data, pattern, kept):
    content = next(data.glob(pattern)).read_bytes()
    save(content, "done/whole.jhist")
    cut = save(content[: int(len(content) * kept)], "done/cut.jhist")
    workload = read(cut.parent)
    assert len(workload.jobs) == 1
    assert workload.warnings[0].startswith("cut.jhist is left out: the file is cut off")
    assert "cut off" in refusal(cut) and "cut off" in refusal(cut.parent, strict=True)
