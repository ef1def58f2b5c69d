"""What a container finds when it starts: its environment and its files."""

import base64
import hmac
import io
import os
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.live.rig import until
from tests.yarn.rig import Master, local_file
from treadle.yarn.wire.writable import counted


def tar_of(path, *members):
    with tarfile.open(path, "w:gz") as tar:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, text, len(text) if kind == tarfile.REGTYPE else 0
            tar.addfile(member, io.BytesIO(text.encode()) if member.size else None)
    return path


def zip_of(path, **members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def test_variables_and_commands_are_expanded_as_yarn_does(yarn):
    env = {"FIRST": "{{SECOND}}<CPS>*", "SECOND": "$USER", "JSON": r"{\"a\": {\"b\": 1}}"}
    command = r"test -x {{JAVA_HOME}}/bin/java -a -d <LOG_DIR> -a -d tmp -a -w $LOCAL_DIRS; "
    command += r"echo $? '$FIRST' '\$X'; printenv JSON"
    job, output = yarn.run(command + " 1> <LOG_DIR>/stdout 2><LOG_DIR>/AppMaster.stderr", env=env)
    assert output.splitlines() == [f"0 {job.user}:* $X", '{"a": {"b": 1}}']


def test_the_type_and_not_the_name_says_what_is_unpacked(yarn, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/a b?#.txt").write_text("plain ")
    jar = zip_of(tmp_path / "job.jar", **{"lib/one": "matched ", "other": "left "})
    members = [("bin/run", tarfile.REGTYPE, "echo tarred"), ("bin/sh", tarfile.SYMTYPE, "/bin/sh")]
    files = {
        "in/depth": local_file(tmp_path / "folder"),
        "kept.zip": local_file(zip_of(tmp_path / "a.zip", inner="zipped ")),
        "opened": local_file(tmp_path / "a.zip", "ARCHIVE"),
        "job.jar": local_file(jar, "PATTERN", pattern="lib/.*"),
        "env": local_file(tar_of(tmp_path / "env.tar.gz", *members), "ARCHIVE"),
    }
    _, output = yarn.run(
        "cat in/depth/* opened/inner job.jar/lib/*; test -f kept.zip && env/bin/run; ls job.jar/", files
    )
    assert output.split() == ["plain", "zipped", "matched", "tarred", "job.jar", "lib"]


@pytest.mark.parametrize("how", ["zip", "parent", "absolute", "through a link", "hard link"])
def test_an_archive_cannot_write_outside_its_folder(yarn, tmp_path, how):
    victim = tmp_path / "victim"
    victim.write_text("untouched")
    members = {
        "parent": [("../" * 20 + str(victim), tarfile.REGTYPE, "x")],
        "absolute": [(str(victim), tarfile.REGTYPE, "x")],
        "through a link": [("out", tarfile.SYMTYPE, str(tmp_path)), ("out/victim", tarfile.REGTYPE, "x")],
        "hard link": [("same", tarfile.LNKTYPE, str(victim)), ("same", tarfile.REGTYPE, "x")],
    }
    archive = zip_of(tmp_path / "a.zip", **{"../x": "x"}) if how == "zip" else tar_of(tmp_path / "a.tgz", *members[how])
    job, output = yarn.run("true", {"a": local_file(archive, "ARCHIVE")})
    assert job.state == "failed" and "outside its folder" in output
    assert victim.read_text() == "untouched"


def test_a_file_that_is_changed_missing_or_misnamed_is_refused(yarn, tmp_path):
    (tmp_path / "file").touch()
    file = local_file(tmp_path / "file")
    assert "has changed since" in yarn.run("true", {"a": file | {"timestamp": 1}})[1]
    assert "No such file" in yarn.run("true", {"a": file | {"resource": f"file://{tmp_path}/gone"}})[1]
    for link, change in (("../a", {}), ("/a", {}), ("a", {"resource": "s3a://bucket/key"})):
        assert yarn.http("POST", "apps", yarn.form("true", {link: file | change}))[0] == 400


def test_the_cache_is_reused_and_bounded_and_spares_what_is_in_use(yarn, tmp_path):
    files = []
    for name in ("held", "old", "new"):
        (tmp_path / name).write_bytes(os.urandom(900_000))
        files.append({name: local_file(tmp_path / name)})

    def cached():
        return {path.name for path in yarn.cluster.folder.glob("left/yarn/caches/*/*/content/*")}

    def let_go():
        until(lambda: len([*yarn.cluster.folder.glob("left/yarn/applications/*")]) == 1)

    yarn.cluster.head.treadle("drain", "right", "--reason=one node will do")
    yarn.enable("--cache=2M")
    try:
        yarn.submit("sleep 600", files[0])
        until(lambda: "held" in cached())
        yarn.run("true", files[1])
        (tmp_path / "old").unlink()
        assert yarn.run("test -s old", files[1])[0].state == "finished"
        let_go()
        yarn.run("true", files[2])
        assert cached() == {"held", "new"}
    finally:
        yarn.enable("--cache=10G")
        yarn.cluster.head.treadle("resume", "right")


def test_the_shuffle_gives_a_jobs_own_files_to_those_with_its_secret(yarn, tmp_path):
    with Master(yarn) as master:
        reply = master.beat(0, 1)
        (container,), (token,) = reply.granted, reply.node_tokens
        (tmp_path / "index").write_bytes(struct.pack(">6Q", 0, 9, 2, 2, 9, 3))
        (tmp_path / "data").write_text("abcde")
        command = f"""cd $LOCAL_DIRS; mkdir -p output/attempt_1 output/attempt_2; cd output
            cp {tmp_path}/index attempt_1/file.out.index; cp {tmp_path}/data attempt_1/file.out
            cp {tmp_path}/index attempt_2/file.out.index; ln -s {tmp_path}/data attempt_2/file.out"""
        services = {"mapreduce_shuffle": counted("job", "secret", "kind", "service")}
        started = master.start(container.node, token.value, container.token, command, services=services)
        until(lambda: master.beat(1).ended)
        port = int.from_bytes(started.services["mapreduce_shuffle"])

        def fetch(attempt, secret=b"secret"):
            path = f"/mapOutput?job={str(master.id).replace('application', 'job')}&reduce=1&map={attempt}"
            signature = base64.b64encode(hmac.digest(secret, f"{port}{path}".encode(), "sha1")).decode()
            headers = {"name": "mapreduce", "version": "1.0.0", "UrlHash": signature}
            return yarn.http("GET", f"http://{container.node.host}:{port}{path}", headers=headers)

        assert fetch("attempt_1") == (200, "\x09attempt_1\3\x09\1cde")
        assert [fetch("attempt_1", b"guess")[0], fetch("attempt_2")[0], fetch("../x")[0]] == [401, 404, 400]


def test_an_application_has_a_folder_on_each_disk_that_works(yarn):
    def folders_given():
        return [Path(each) for each in yarn.run("echo $LOCAL_DIRS")[1].strip().split(",")]

    yarn.cluster.head.treadle("drain", "left", "--reason=test")
    folders = folders_given()
    until(lambda: not any(folder.exists() for folder in folders))
    (disk := folders[0].parents[2]).rename(away := disk.with_name("away"))
    after_a_failure = folders_given()
    away.rename(disk)
    yarn.cluster.head.treadle("resume", "left")
    assert [folder.parents[2].name for folder in folders + after_a_failure] == ["disk1", "disk2", "disk2"]
