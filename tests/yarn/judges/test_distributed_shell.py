from tests.yarn.hadoop import java, output_of
from tests.yarn.judges.applications import distributed_shell, jars_in
from tests.yarn.rig import job_of

CLIENT = "org.apache.hadoop.yarn.applications.distributedshell.Client"


def test_a_script_runs_beside_each_gpu(yarn, site, command, tmp_path):
    (tmp_path / "script.sh").write_text('echo "$CONTAINER_ID has $GPUS"')
    jars = jars_in(distributed_shell())
    conf = site({}, jars)
    options = ["-jar", jars_in(distributed_shell(), "hadoop-*"), "-shell_script", tmp_path / "script.sh"]
    options += "-master_memory", 512, "-container_resources", "memory-mb=128,vcores=1,yarn.io/gpu=1"
    options += "-placement_spec", "apart(2),NOTIN,NODE,apart"
    output_of(java(conf, CLIENT, *options, jars=[jars]))

    application = yarn.latest_application()
    assert yarn.client.wait(job_of(application)).state == "finished"
    for printed in (yarn.logs(job_of(application)), command("logs", "-applicationId", application)):
        assert "_000002 has " in printed and "has left-gpu" in printed and "has right-gpu" in printed
        assert "AppMaster.stderr" in printed
