"""Serves one SSH connection on standard input and output, as a step of a task, and so with all that the task has.

It asks for no key or password: it listens nowhere, and the manager gives its input to the job's owner alone.
That input begins with the seed of the host key. For a task in an image, the argument has the commands that enter it.
"""

import asyncio
import json
import os
import pwd
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import asyncssh
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from treadle.agent.subprocesses import tool
from treadle.protocol.program import HOST_KEY_SEED_BYTES

COPY_BYTES = 2**18
LAST_OUTPUT_S = 2  # a process in the background may hold a terminal open for ever
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SHELL_OF_IMAGE = ("sh", "-c", 'exec "$(command -v bash || echo sh)" "$@"', "sh")


class OwnersServer(asyncssh.SSHServer):
    """Forwards whatever the client asks, but listens only on loopback, as OpenSSH does by default."""

    def begin_auth(self, username: str) -> bool:
        return False

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return listen_host in _LOOPBACK


class FileServer(asyncssh.SFTPServer):
    def exit(self) -> None:
        """Without an exit status, OpenSSH's scp reports a failure."""
        self.channel.exit(0)


async def _run(entries: Sequence[Sequence[str]], channel: "asyncssh.SSHServerProcess[bytes]") -> None:
    """No login shell, since a profile would set PATH anew, and lose the job's."""
    if channel.subsystem:
        return channel.exit(1)
    has_terminal = channel.term_type is not None
    shell = [*entries[has_terminal], *_SHELL_OF_IMAGE] if entries else [_own_shell()]
    argv = shell if channel.command is None else [*shell, "-c", channel.command]
    own, childs = _terminal() if has_terminal else _pipes()
    try:
        child = await asyncio.create_subprocess_exec(
            *([tool("setsid"), "--ctty"] if has_terminal else []),
            *argv,
            stdin=childs[0],
            stdout=childs[1],
            stderr=childs[2],
            env=_variables(channel),
        )
    finally:
        for descriptor in set(childs):
            os.close(descriptor)
    await channel.redirect(own[0], own[1], None if has_terminal else own[2], bufsize=0, send_eof=False)
    _close_output_with_the_clients(channel)
    code = await child.wait()
    with suppress(OSError, asyncssh.Error):
        async with asyncio.timeout(LAST_OUTPUT_S if has_terminal else None):
            await channel.stdout.drain()
            await channel.stderr.drain()
    return channel.exit(code if code >= 0 else 128 - code)


def _close_output_with_the_clients(channel: "asyncssh.SSHServerProcess[bytes]") -> None:
    """So that `ssh HOST yes | head` ends. AsyncSSH lacks eow@openssh.com, and finds a request's handler by name."""

    def close(_packet: object) -> bool:
        if channel.term_type is None:
            channel.set_reader(None, False, None)
        return True

    vars(channel.channel)["_process_eow_at_openssh_dot_com_request"] = close


def _terminal() -> tuple[list[int], list[int]]:
    """The server's descriptors, and the command's."""
    master, slave = os.openpty()
    return [master, os.dup(master)], [slave] * 3


def _pipes() -> tuple[list[int], list[int]]:
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    return [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]


def _own_shell() -> str:
    shells = [os.environ.get("SHELL", "")]
    with suppress(KeyError):
        shells.append(pwd.getpwuid(os.getuid()).pw_shell)
    usable = (shell for shell in shells if os.path.basename(shell) not in ("nologin", "false"))
    return next((shell for shell in usable if os.access(shell, os.X_OK)), "/bin/sh")


def _variables(channel: "asyncssh.SSHServerProcess[bytes]") -> dict[str, str]:
    """The task's own win over those that the client sends."""
    of_session = {"TERM": channel.term_type, "SSH_AUTH_SOCK": channel.channel.get_agent_path()}
    return {**channel.env, **os.environ} | {name: value for name, value in of_session.items() if value}


def _copy(source: int, target: int) -> None:
    with suppress(OSError):
        while data := os.read(source, COPY_BYTES):
            while data:
                data = data[os.write(target, data) :]
    os._exit(0)  # the agent then kills all that the connection started


def _host_key() -> asyncssh.SSHKey:
    seed = b""
    while len(seed) < HOST_KEY_SEED_BYTES:
        seed += os.read(0, HOST_KEY_SEED_BYTES - len(seed)) or sys.exit(1)
    key = Ed25519PrivateKey.from_private_bytes(seed)
    return asyncssh.import_private_key(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


async def serve(entries: Sequence[Sequence[str]]) -> None:
    host_key = _host_key()
    inner, outer = socket.socketpair()  # AsyncSSH needs a socket
    for ends in ((0, outer.fileno()), (outer.fileno(), 1)):
        threading.Thread(target=_copy, args=ends).start()
    with suppress(asyncssh.Error, OSError):
        await asyncssh.run_server(
            inner,
            config=None,
            server_version="OpenSSH_compatible_Treadle",  # ssh says that its output has closed only to "OpenSSH*"
            server_factory=OwnersServer,
            server_host_keys=[host_key],
            process_factory=partial(_run, entries),
            sftp_factory=FileServer,
            encoding=None,
            line_editor=False,
            gss_host=None,
            login_timeout=0,
        )
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(json.loads(sys.argv[1])))
