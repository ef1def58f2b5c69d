import subprocess

from tests.live.rig import until, written
from tests.yarn.hadoop import java, output_of
from tests.yarn.judges.applications import distributed_shell, jars_in
from tests.yarn.rig import job_of
from tests.yarn.test_docker import docker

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


def shell(site, script, *options):
    jars = jars_in(distributed_shell())
    usual = "-jar", jars_in(distributed_shell(), "hadoop-*"), "-master_memory", 512, "-container_memory", 128
    return java(site({}, jars), CLIENT, *usual, "-shell_script", script, *options, jars=[jars])


def test_a_new_master_takes_over_the_running_containers(yarn, site, command, tmp_path):
    script = tmp_path / "script.sh"
    script.write_text(f"echo $CONTAINER_ID >>{tmp_path}/started; until test -e {tmp_path}/go; do sleep 0.2; done")
    with subprocess.Popen(shell(site, script, "-keep_containers_across_application_attempts")) as client:
        try:
            container = written(tmp_path / "started")
            application = yarn.latest_application()
            command("applicationattempt", "-fail", application.replace("application", "appattempt") + "_000001")
            until(
                lambda: (
                    "received 1 previous attempts' running containers" in yarn.logs(job_of(application), "--task=-1")
                )
            )
        finally:
            (tmp_path / "go").touch()
    assert (client.returncode, (tmp_path / "started").read_text().split()) == (0, [container])


def test_a_script_runs_in_an_image_and_again_when_it_fails(yarn, site, podman, tmp_path):
    script = tmp_path / "script.sh"
    script.write_text("test -e tried || { touch tried; exit 7; }; test -d /usr/share || echo in $JAVA_HOME")
    options = [word for name, value in docker().items() for word in ("-shell_env", f"{name}={value}")]
    options += "-container_retry_policy", 2, "-container_retry_error_codes", 7, "-container_max_retries", 1
    output_of(shell(site, script, *options))
    printed = yarn.logs(job_of(yarn.latest_application()), "--task=0")
    assert "exited with code 7, and runs again" in printed and "in /its/java" in printed
