"""OpenSSH's own client, through `treadle tunnel`, into jobs."""

import os
import pty
import select
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import termios
from contextlib import closing
from pathlib import Path

import pytest

from tests.agent.images import IMAGE, PodmanUser, write_image
from tests.agent.rig import ME
from tests.live.rig import ANN, BOB, PATIENCE_S, TREADLE, alive, free_port, until, written


@pytest.fixture(autouse=True)
def openssh(needs):
    needs(all(map(shutil.which, ("ssh", "scp", "sftp"))), "OpenSSH's client")


class Ssh:
    """With the manual's configuration, and no file of the user's own."""

    def __init__(self, machine, folder, **env):
        self._env, self._folder = machine.env | env, folder
        self._env.pop("SSH_AUTH_SOCK", None)
        (folder / "ssh_config").write_text(
            f"Host job-*\n ProxyCommand {shlex.join(TREADLE)} tunnel %h\n StrictHostKeyChecking accept-new\n"
            f" UserKnownHostsFile {folder}/known\n IdentityFile none\n BatchMode yes\n LogLevel ERROR\n"
        )

    def popen(self, program, *words, **options):
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        command = [program, "-F", self._folder / "ssh_config", *map(str, words)]
        return subprocess.Popen(command, env=self._env, cwd=self._folder, **options)

    def run(self, program, *words, input=b"", code=0):
        process = self.popen(program, *words)
        stdout, stderr = process.communicate(input, PATIENCE_S)
        assert process.returncode == code, stderr
        return stdout, stderr.decode()


def running(client, **options):
    job = client.submit("exec sleep 600", memory="1G", cpus=0.9, **options)
    until(lambda: len(client.runs(job)) == options.get("tasks", 1))
    return job


def test_commands_and_files_have_the_job_s_devices_variables_and_folder(private, tmp_path):
    ssh, folder = Ssh(private, tmp_path), tmp_path / "job"
    folder.mkdir()
    job = running(private.client, name="Dev", tasks=2, gpus=1, env={"WORD": "hello"}, chdir=folder)
    device = private.client.runs(job)[1].devices[0]
    said = ssh.run("ssh", f"anyone@job-{job.id}.1", "echo $WORD $TREADLE_DEVICES $PWD; echo no >&2; exit 7", code=7)
    assert said == (f"hello {device} {folder}\n".encode(), "no\n")

    data = os.urandom(3 * 2**20)
    assert ssh.run("ssh", "job-Dev", "tee copy", input=data)[0] == data
    ssh.run("sftp", "-b", "-", "job-dev", input=b"get copy fetched\nput fetched back\n")
    ssh.run("scp", "job-dev:back", "again")
    assert (tmp_path / "again").read_bytes() == data
    logs = private.home.glob(f"**/{job.id}.0.0/*/stdout")
    assert max(log.stat().st_blocks * 512 for log in logs) < 2 * 2**20  # what passed through is not kept
    assert len({line.split()[-1] for line in (tmp_path / "known").read_text().splitlines()}) == 1


def test_a_command_ends_when_nobody_reads_its_output(private, tmp_path):
    with Ssh(private, tmp_path).popen("ssh", f"job-{running(private.client).id}", "yes; exit $?") as ssh:
        try:
            assert ssh.stdout.read(2) == b"y\n"
            ssh.stdout.close()
            assert ssh.wait(PATIENCE_S) == 128 + signal.SIGPIPE
        finally:
            ssh.kill()


def test_a_terminal_has_its_size_and_its_keys(private, tmp_path):
    job, (master, slave) = running(private.client, env={"SHELL": "/bin/sh"}), pty.openpty()
    termios.tcsetwinsize(slave, (31, 101))
    shell = Ssh(private, tmp_path).popen("ssh", f"job-{job.id}", stdin=slave, stdout=slave)
    seen = bytearray()

    def shows(text):
        while text not in seen:
            assert select.select([master], [], [], PATIENCE_S)[0], seen
            seen.extend(os.read(master, 4096))

    until(lambda: not termios.tcgetattr(slave)[3] & termios.ICANON)
    os.write(master, b"stty size\n")
    shows(b"31 101")
    termios.tcsetwinsize(slave, (40, 120))
    shell.send_signal(signal.SIGWINCH)
    os.write(master, b"until [ \"$(stty size)\" = '40 120' ]; do :; done; sh -c 'echo slee$0; exec sleep 600' ping\n")
    shows(b"sleeping")
    os.write(master, b"\x03")
    shows(b"^C")
    os.write(master, b"exit 5\n")
    assert shell.wait(PATIENCE_S) == 5
    for descriptor in (master, slave):
        os.close(descriptor)


def test_an_editor_s_session_forwards_ports_outlasts_a_restart_and_leaves_nothing(make_cluster, tmp_path):
    """As VS Code does it: a script on the input of a shell with no terminal, and a SOCKS port."""
    cluster = make_cluster()
    node, job = cluster.add_node("a"), running(cluster.client, chdir=tmp_path)
    socks, local, remote = free_port(), free_port(), free_port()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        port = server.getsockname()[1]
        forwards = ("-D", socks, "-L", f"{local}:127.0.0.1:{port}", "-R", f"{remote}:127.0.0.1:{port}")
        editor = Ssh(cluster.head, tmp_path).popen("ssh", "-T", *forwards, f"job-{job.id}", bufsize=0)

        def answers(line):
            editor.stdin.write(line + b"\n")
            return editor.stdout.readline()

        assert answers(b"setsid sleep 600 & echo $! >pid; echo $TREADLE_JOB") == f"{job.id}\n".encode()
        for machine, daemon in ((cluster.head, "manager"), (node, "agent")):
            machine.stop(daemon)
            cluster.start() if daemon == "manager" else node.start("agent")
            cluster.await_node("a")
            assert answers(b"echo still") == b"still\n"
        socks4 = b"\x04\x01" + port.to_bytes(2) + bytes([127, 0, 0, 1, 0])
        for entry, greeting in ((socks, socks4), (local, b""), (remote, b"")):
            with socket.create_connection(("127.0.0.1", entry), PATIENCE_S) as near:
                near.sendall(greeting + b"ping")
                with closing(server.accept()[0]) as far:
                    assert far.recv(4) == b"ping"
                    far.sendall(b"pong")
                assert near.makefile("rb").read().endswith(b"pong")
    editor.kill()
    editor.communicate()
    until(lambda: not alive(written(tmp_path / "pid")))
    assert until(lambda: cluster.client.runs(job)[0].steps[0].finish_ms) and cluster.client.job(job).state == "running"


def test_commands_run_in_the_job_s_image(private, tmp_path, needs, as_root):
    needs(shutil.which("podman") and shutil.which("busybox"), "Podman and a static BusyBox")
    with tempfile.TemporaryDirectory() as folder:  # Podman needs a short path
        user = PodmanUser(Path(folder), ME)
        user.podman("import", "--quiet", write_image(user.home), IMAGE)
        script = "echo up >up; exec sleep 600"
        job = private.client.submit(script, image=IMAGE, env=user.env | {"WORD": "hello"}, memory="1G", grace=0)
        try:
            written(tmp_path / "up")
            ssh = Ssh(private, tmp_path)
            assert ssh.run("ssh", f"job-{job.id}", input=b"echo $WORD; [ -e /usr ]", code=1)[0] == b"hello\n"
            assert b"inside" in ssh.run("ssh", "-tt", f"job-{job.id}", "[ -t 0 ] && [ ! -e /usr ] && echo inside")[0]
        finally:
            private.client.kill(job)
            private.client.wait(job)


def test_only_the_owner_gets_in(make_cluster, as_root):
    cluster = make_cluster()
    cluster.add_node("a", user=ANN)  # whose tasks can read Python, wherever it is installed
    folder = cluster.work
    job = running(cluster.remote_client(ANN), chdir=folder, name="dev")

    def enter(user, *words, code=255):
        ticket = {"TREADLE_MANAGER": cluster.ticket("user", user)} if user else {}
        return Ssh(cluster.head, folder, **ticket).run("ssh", *words, "id -un", code=code)

    assert enter(ANN, f"root@job-{job.id}", code=0)[0] == f"{ANN}\n".encode()
    assert f"belongs to {ANN}" in enter(BOB, f"{ANN}@job-{job.id}")[1]
    assert "you have no running job called dev" in enter(BOB, "job-dev")[1]
    assert f"only {ANN} may ssh" in enter("", f"job-{job.id}")[1]
    everywhere = ("-o", "ExitOnForwardFailure=yes", "-R", f"*:{free_port()}:127.0.0.1:{free_port()}")
    assert "remote port forwarding failed" in enter(ANN, *everywhere, "job-dev")[1]
    assert len(cluster.client.runs(job)[0].steps) == 2
