import json
import os
import sys

from tests.yarn.hadoop import OPENED, QUICK_START, hadoop_jars, output_of
from tests.yarn.judges.applications import skein
from tests.yarn.rig import job_of

PROGRAM = """
import json, skein, sys, time

small = skein.Resources(memory=256, vcores=1)
service = skein.Service(script="echo hello from $SKEIN_CONTAINER_ID", resources=small, instances=2)
with skein.Client(security=skein.Security.new_credentials()) as client:
    application = client.submit(skein.ApplicationSpec(services={"greeter": service}))
    while (report := client.application_report(application)).final_status == "UNDEFINED":
        time.sleep(0.2)
    with open(sys.argv[1], "w") as file:
        json.dump([str(report.final_status), dict(client.application_logs(application))], file)
"""


def test_a_service_runs_and_application_logs_returns_its_output(yarn, site, tmp_path):
    conf = site({})
    (tmp_path / "yarn").write_text(f"#!/bin/sh\necho '{conf}:{hadoop_jars()}'\n")
    (tmp_path / "yarn").chmod(0o755)
    env = {"PYTHONPATH": str(skein()), "PATH": f"{tmp_path}:{os.environ['PATH']}", "SKEIN_CONFIG": str(tmp_path)}
    env["SKEIN_DRIVER_JAVA_OPTIONS"] = f"{QUICK_START} {OPENED}"
    output_of([sys.executable, "-c", PROGRAM, tmp_path / "result"], env=os.environ | env)

    status, logs = json.loads((tmp_path / "result").read_text())
    master, *greeters = (text for _, text in sorted(logs.items()))
    assert status == "SUCCEEDED" and "application.master.log" in master
    assert len(greeters) == 2 and all(f"hello from greeter_{number}" in "".join(greeters) for number in (0, 1))
    assert "hello from greeter_1" in yarn.logs(job_of(yarn.latest_application()))
