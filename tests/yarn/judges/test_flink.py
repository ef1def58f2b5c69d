import os
from pathlib import Path

from tests.yarn.hadoop import compiled, java, output_of
from tests.yarn.judges.applications import flink
from tests.yarn.rig import job_of

CONFIG = """\
jobmanager.memory.process.size: 1000m
taskmanager.memory.process.size: 1100m
parallelism.default: 1
env.java.opts.all: --add-opens=java.base/java.util=ALL-UNNAMED
"""
LOG_TO_A_FILE = """\
rootLogger.level = INFO
rootLogger.appenderRef.file.ref = file
appender.file.name = file
appender.file.type = File
appender.file.fileName = ${sys:log.file}
"""


def test_an_application_runs_and_its_own_log_files_are_kept(yarn, site, command):
    conf, lib = site({}), flink() / "lib"
    (conf / "config.yaml").write_text(CONFIG)
    (conf / "log4j.properties").write_text(LOG_TO_A_FILE)
    job = compiled([Path(__file__).with_name("FlinkSums.java")], f"{lib}/*")
    words = "run-application", "-t", "yarn-application", "-c", "FlinkSums", job
    env = os.environ | {"FLINK_CONF_DIR": str(conf), "FLINK_LIB_DIR": str(lib), "HADOOP_CONF_DIR": str(conf)}
    output_of(java(conf, "org.apache.flink.client.cli.CliFrontend", *words, jars=[f"{lib}/*"]), env=env, cwd=conf)

    application = yarn.latest_application()
    assert yarn.client.wait(job_of(application)).state == "finished"
    logs = yarn.logs(job_of(application))
    assert "==> task -1: jobmanager.log <==" in logs and "switched from state RUNNING to FINISHED" in logs
    for printed in (logs, command("logs", "-applicationId", application, "-log_files", "taskmanager.out")):
        assert "sum> 250000" in printed and "sum> 250500" in printed
