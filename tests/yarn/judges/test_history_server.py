from contextlib import suppress

from tests.live.rig import free_port, until
from tests.yarn.hadoop import QUICK_START, Jvm, hadoop_jars, java, output_of
from tests.yarn.judges.applications import history_server
from tests.yarn.rig import job_of

SERVER = "org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer"


def test_hadoops_own_server_knows_an_ended_job_and_shows_its_logs(yarn, site, tmp_path):
    web = f"127.0.0.1:{free_port()}"
    conf = site(
        {
            "mapreduce.framework.name": "yarn",
            "mapreduce.jobhistory.address": f"127.0.0.1:{free_port()}",
            "mapreduce.jobhistory.admin.address": f"127.0.0.1:{free_port()}",
            "mapreduce.jobhistory.webapp.address": web,
            "mapreduce.application.classpath": hadoop_jars(),
            "mapreduce.client.submit.file.replication": 1,
            "yarn.app.mapreduce.am.command-opts": QUICK_START,
        }
    )
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/one").write_text("a b a")

    def page(path):
        with suppress(OSError):
            status, body = yarn.http("GET", f"http://{web}/{path}", headers={"Accept": "application/json"})
            return status == 200 and body

    with Jvm(java(conf, SERVER, jars=[f"{history_server()}/*"]), tmp_path / "history.log"):
        output_of(java(conf, "WordCount", tmp_path / "texts", tmp_path / "counts"))
        application = yarn.latest_application()
        ended, job = yarn.client.wait(job_of(application)), application.replace("application", "job")
        attempts = until(lambda: page(f"ws/v1/history/mapreduce/jobs/{job}/jobattempts"))
        status = output_of(java(conf, "org.apache.hadoop.mapred.JobClient", "-status", job))
        assert "Job state: SUCCEEDED" in status and "Map output records=3" in status

        (master,) = attempts["jobAttempts"]["jobAttempt"]
        log = page(f"jobhistory/logs/{master['nodeId']}/{master['containerId']}/{job}/{ended.user}/syslog/?start=0")
        assert "Job Transitioned from COMMITTING to SUCCEEDED" in log
