"""A container's launch context, as the main step of its allocation."""

from contextlib import suppress

from msgspec import msgpack

from treadle.manager.api import Allocation, MainStep
from treadle.model.job import MASTER
from treadle.protocol.program import Program
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.hosts import Hosts
from treadle.yarn.manager.tokens import Tokens
from treadle.yarn.messages import SHUFFLE, File, Setup
from treadle.yarn.wire.credentials import read_credentials, read_token, write_credentials
from treadle.yarn.wire.errors import Garbled
from treadle.yarn.wire.submission import LaunchContext
from treadle.yarn.wire.writable import Reader


def main_step(
    application: YarnApplication, allocation: Allocation, context: LaunchContext, hosts: Hosts, tokens: Tokens
) -> MainStep:
    fact, container, node = application.job.fact, application.container_id(allocation), hosts.id_of(allocation.node)
    held, secrets = read_credentials(context.credentials)
    env = {
        "CONTAINER_ID": str(container),
        "NM_HOST": node.host,
        "NM_PORT": str(node.port),
        "NM_HTTP_PORT": str(hosts.ports_of(allocation.node).shuffle),
        "USER": fact.spec.user,
        "LOGNAME": fact.spec.user,
        "TREADLE_JOB": fact.key,
        "TREADLE_TASK": str(allocation.attempt.task),
        "TREADLE_NODE": allocation.node,
    }
    if allocation.attempt.task == MASTER:
        own = tokens.for_master(container.attempt)
        held = {alias: token for alias, token in held.items() if token.kind != own.kind} | {own.service: own}
        env |= {"APP_SUBMIT_TIME_ENV": str(fact.submit_ms), "APPLICATION_WEB_PROXY_BASE": f"/proxy/{application.id}"}
    shuffle_secret = b""
    with suppress(Garbled):
        shuffle_secret = read_token(Reader(context.services.get(SHUFFLE, b""))).password
    setup = Setup(
        str(application.id),
        [
            File(link, str(file.url), file.modified_ms, file.type.name, file.pattern)
            for link, file in context.files.items()
        ],
        write_credentials(held, secrets),
        {name: value for name, value in context.env.items() if name not in env},
        " ".join(context.command),
        shuffle_secret,
    )
    return MainStep(Program((str(container),), cwd=""), env, msgpack.encode(setup))
