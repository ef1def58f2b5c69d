"""Containers that ask for an image, under real Podman."""

import pytest

from tests.agent.images import IMAGE
from tests.agent.rig import ME
from tests.live.rig import until
from tests.yarn.rig import Master, local_file


def docker(**settings):
    asked = {f"YARN_CONTAINER_RUNTIME_DOCKER_{name}": value for name, value in ({"IMAGE": IMAGE} | settings).items()}
    return {"YARN_CONTAINER_RUNTIME_TYPE": "docker"} | asked


def test_it_runs_in_its_image_with_its_files_mounts_and_devices(yarn, podman, tmp_path):
    (tmp_path / "words").write_text("localized\n")
    mounts = f"/etc/passwd:/etc/passwd:ro, {tmp_path}:/out:rw,{tmp_path}:/in:ro,words:/etc/words:ro"
    env = docker(MOUNTS=mounts, CONTAINER_NETWORK="host", DELAYED_REMOVAL="true") | {"WHERE": "{{JAVA_HOME}}/bin"}
    command = """test -d /usr/share || echo inside; cat words /etc/words; echo $WHERE $FPGAS $HADOOP_USER_NAME
        ls $HADOOP_CONF_DIR/yarn-site.xml container_tokens >/dev/null && touch $LOCAL_DIRS/x <LOG_DIR>/x /out/made
        touch /in/not 2>/dev/null || head -c 5 /etc/passwd"""
    fpga = {"memory": 256, "resourceInformations": {"resourceInformation": [{"name": "acme.com/fpga", "value": 1}]}}
    job, output = yarn.run(command, {"words": local_file(tmp_path / "words")}, env, resource=fpga)
    assert job.state == "finished", output
    words = output.replace("right-", "left-").split()
    assert words[:7] == ["inside", "localized", "localized", "/its/java/bin", "left-fpga", ME, "root:"]
    assert {path.name for path in tmp_path.iterdir()} == {"words", "made"}


def test_a_file_that_cannot_be_localized_keeps_it_from_starting(yarn, podman, tmp_path):
    job, output = yarn.run("echo ran", {"a": {"resource": f"file://{tmp_path}/gone", "timestamp": 1}}, docker())
    assert job.state == "failed" and "cannot localize" in output and "ran\n" not in output


def test_the_node_refuses_a_mount_that_its_admin_has_not_allowed(yarn, podman, tmp_path):
    (tmp_path / "link").symlink_to("/usr")
    causes = {
        "/usr:/x:ro": "/usr, which node.images.allowed_ro_mounts does not allow",
        f"{tmp_path}/link:/x": "/usr, which node.images.allowed_rw_mounts does not allow",
        f"{tmp_path}/gone:/x": "gone, which it cannot reach",
    }
    with Master(yarn) as master:
        granted = master.beat(0, len(causes)).granted
        for each, mounts in zip(granted, causes, strict=True):
            master.start(each.node, master.node_tokens[str(each.node)], each.token, env=docker(MOUNTS=mounts))
        until(lambda: master.beat() and len(master.ended) == len(causes))
    for each, cause in zip(granted, causes.values(), strict=True):
        status = master.ended[str(each.id)]
        assert status.exit_status == -1000 and cause in status.diagnostics


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"YARN_CONTAINER_RUNTIME_TYPE": "runc"}, "there is no runtime runc"),
        (docker(IMAGE=""), "DOCKER_IMAGE: '' is not the name of an image"),
        (docker(IMAGE="--privileged"), "is not the name of an image"),
        (
            docker(CONTAINER_NETWORK="bridge"),
            "CONTAINER_NETWORK: Treadle cannot honour this; leave it out, or set",
        ),
        (docker(RUN_PRIVILEGED_CONTAINER="true"), "RUN_PRIVILEGED_CONTAINER: Treadle cannot"),
        (docker(TMPFS_MOUNTS="/run"), "TMPFS_MOUNTS: Treadle cannot"),
        (docker(MOUNTS="/a:/b:rw+shared"), "MOUNTS: '/a:/b:rw+shared' is not SOURCE:TARGET"),
        (docker(MOUNTS="/a/../b:/b:ro"), "MOUNTS: '/a/../b' is not an absolute path"),
        (docker(MOUNTS="volume:/b:ro"), "mounts neither a whole path"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_once(yarn, env, cause):
    status, body = yarn.http("POST", "apps", yarn.form("true", env=env))
    assert status == 400 and cause in body["RemoteException"]["message"]
