from pathlib import Path

from tests.yarn.hadoop import FOR_SHORT_RUNS, QUICK_START, compiled, hadoop_jars, output_of
from tests.yarn.judges.applications import hive, java_8, tez, tez_settings
from tests.yarn.rig import job_of

QUERY = "select a.digit, sum(a.number) from numbers a join numbers b on a.number = 2 * b.number group by a.digit"


def test_a_join_and_a_sum_run_on_tez(yarn, site, tmp_path):
    (tmp_path / "numbers").write_text("".join(f"{number},{number % 10}\n" for number in range(1000)))
    settings = {
        "hive.execution.engine": "tez",
        "hive.auto.convert.join": "false",  # so that the join shuffles
        "hive.tez.container.size": 1024,
        "hive.tez.java.opts": QUICK_START,
        "hive.exec.local.scratchdir": tmp_path / "scratch",
        "hive.downloaded.resources.dir": tmp_path / "resources",
        "hive.metastore.schema.verification": "false",
        "datanucleus.schema.autoCreateAll": "true",
    }
    conf = site(tez_settings() | settings)
    (conf / "hive-site.xml").symlink_to("core-site.xml")
    path = f"{tez()}/*:{hadoop_jars()}:{hive()}/*"
    program = compiled([Path(__file__).with_name("HiveQueries.java")], path, release=8)
    statements = [
        "create table numbers (number int, digit int) row format delimited fields terminated by ','",
        f"load data local inpath '{tmp_path}/numbers' into table numbers",
        QUERY,
    ]
    yarn.enable(f"--env=JAVA_HOME={java_8()}", "--env=JAVA_TOOL_OPTIONS=")
    try:
        java = java_8() / "bin/java", *FOR_SHORT_RUNS, "-cp", f"{conf}:{program}:{path}"
        printed = output_of([*java, "HiveQueries", *statements], cwd=tmp_path)
    finally:
        yarn.enable("--env=JAVA_HOME=")

    rows = {tuple(map(int, line.split()[1:])) for line in printed.splitlines() if line.startswith("row\t")}
    assert rows == {(digit, sum(range(digit, 1000, 10))) for digit in range(0, 10, 2)}
    job = yarn.client.wait(job_of(yarn.latest_application()))
    assert job.state == "finished" and "vertexName=Reducer 3" in yarn.logs(job.id, "--task=-1")
