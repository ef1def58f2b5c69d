"""`tunnel`."""

import os
import re
import signal
import sys
from contextlib import suppress
from tempfile import NamedTemporaryFile

import click

from treadle.cli.jobs.attach import relay
from treadle.client import Client
from treadle.client.homes import config_folder
from treadle.model.errors import InputError, Refused
from treadle.protocol.client import Describe, OpenSsh
from treadle.protocol.program import HOST_KEY_SEED_BYTES

FAREWELL_S = 3  # after ssh has left, in which to tell the job


@click.command()
@click.argument("name")
def tunnel(name: str) -> None:
    """Carry an ssh connection into one of your running jobs, as ssh's ProxyCommand. It needs no keys.

    NAME is job-12, job-12_3 for an element of an array, job-12.1 for a task, or job-dev for your newest running job
    called dev.

    \b
    Example, for ~/.ssh/config:
      Host job-*
          ProxyCommand treadle tunnel %h
    """
    if os.isatty(0):
        raise click.UsageError("this is for ssh to run; `treadle tunnel --help` has the line for ~/.ssh/config")
    client, seed = Client(), _host_key_seed()
    session = client.connection.call(_request(client, name.removeprefix("job-")))
    signal.signal(signal.SIGHUP, lambda *_: signal.alarm(FAREWELL_S))
    sys.exit(relay(client, session, "pipe", preamble=seed))


def _request(client: Client, name: str) -> OpenSsh:
    if by_id := re.fullmatch(r"([0-9]+(?:_[0-9]+)?)(?:\.([0-9]{1,9}))?", name):
        return OpenSsh(by_id[1], int(by_id[2]) if by_id[2] else None)
    running = client.jobs(user=client.connection.call(Describe()).user, states=["running"], limit=10_000)
    for job in running:
        if job.name.lower() == name.lower():  # ssh gives hosts' names in lower case
            return OpenSsh(job.element or job.id)
    raise Refused(f"you have no running job called {name}")


def _host_key_seed() -> bytes:
    """All of a user's jobs show ssh the same host key, so that a job which moves to another node is still known."""
    file = config_folder() / "ssh-host-key"
    if not file.exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(os.urandom(HOST_KEY_SEED_BYTES))
            os.link(draft.name, file)  # an editor opens several connections at once
    if len(seed := file.read_bytes()) != HOST_KEY_SEED_BYTES:
        raise InputError("it is damaged; delete it, and a new one is made", file)
    return seed
