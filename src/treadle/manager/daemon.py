"""The manager as a process: its sockets, and one term as the leader after another."""

import asyncio
import asyncio.sslproto
import logging
import re
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from treadle.config.hosts import with_host_lists
from treadle.manager.api import ExtensionPoint
from treadle.manager.certificate import self_signed
from treadle.manager.http import HttpServer
from treadle.manager.identity import LOCAL, Caller
from treadle.manager.leader import Manager
from treadle.manager.operations import perform
from treadle.manager.operations.history import forget_the_old
from treadle.manager.operations.output import await_follower
from treadle.manager.operations.overview import sample_load
from treadle.manager.operations.steps import await_step_followers
from treadle.manager.operations.why import watch_waits
from treadle.manager.restoration import outlast_old_leases
from treadle.manager.state_machine import Site
from treadle.manager.store import Store, database_at, migrations
from treadle.manager.store.backup import refuse_backup
from treadle.manager.store.database import StoreFailed
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.facts import NodeFact
from treadle.model.settings import Settings
from treadle.protocol.address import SOCKET, ManagerAddress, short_path
from treadle.protocol.client import CreateToken, Reload

log = logging.getLogger("treadle.manager")

RETRY_S = 0.5
RESERVE_MIB = 64
PRIVATE_RESERVE_MIB = 8
REFILL_S = 2
ACCEPTED_AT_ONCE = 4
FIRST_WORD_S = 30  # for which the kernel keeps a connection that has said nothing
_ITSELF = Caller("(manager)", LOCAL, admin=True)
BACKLOG = 4096  # every agent dials at once after a restart


async def first_of(*work: Coroutine[object, object, object]) -> None:
    """Runs them all until one returns or fails."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Daemon:
    """Stands by until it is elected, leads until something fails, and begins again from the store."""

    def __init__(self, site: Site, extensions: Sequence[ExtensionPoint[Any]]) -> None:
        self._extensions = extensions
        self.site = site
        self.api = HttpServer(site.settings.manager.addresses)
        self.manager: Manager | None = None  # of the latest term
        self.serving = asyncio.Event()

    async def run(self) -> None:
        await first_of(self._lead_repeatedly(), self.site.notices.run_hooks(), self._keep_reserve())

    async def first_ticket(self) -> str | None:
        """A ticket with which to join, if no node has yet."""
        await self.serving.wait()
        assert self.manager
        with suppress(TreadleError):
            if not self.manager.records(NodeFact):
                return await perform(self.manager, _ITSELF, CreateToken("join"))
        return None

    async def first_node(self) -> None:
        await self.serving.wait()
        assert self.manager
        await self.manager.agents.first_welcome.wait()

    async def reload_on_hangup(self) -> None:
        hung_up = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
        while await hung_up.wait():
            hung_up.clear()
            try:
                if self.manager and not self.manager.read_only_reason:
                    warnings = await perform(self.manager, _ITSELF, Reload())
                else:  # a standby
                    self.site.settings, warnings = await self.site.read_again()
                for warning in warnings:
                    log.warning("%s", warning)
            except TreadleError as error:
                log.error("the settings were not reloaded: %s", error)

    async def until_idle(self) -> None:
        while True:
            idle_s = self.site.settings.manager.idle_ms / 1000
            manager = self.manager
            busy = not manager or manager.jobs or any(each.keeps_awake for each in manager.extensions.values())
            if not busy and self.api.idle_s() >= idle_s:
                return
            await asyncio.sleep(idle_s if busy else idle_s - self.api.idle_s())

    async def _keep_reserve(self) -> None:
        while True:
            await self.site.store.database.reserve(PRIVATE_RESERVE_MIB if self.site.private else RESERVE_MIB)
            await asyncio.sleep(REFILL_S)

    async def _lead_repeatedly(self) -> None:
        while True:
            try:
                await self._lead_once()
            except StoreFailed as failure:
                log.error("%s", failure)
                self.api.stand_by(str(failure))
            except migrations.TooNew:
                raise
            except Exception:
                if not self.serving.is_set():
                    raise
                log.exception("the manager failed, and starts again from its store")
            await asyncio.sleep(RETRY_S)

    async def _lead_once(self) -> None:
        database = self.site.store.database
        if database.has_standby:
            log.info("on standby, until no other manager is the leader")
            self.api.stand_by("this manager is on standby; work on the other's machine, or use `treadle login`")
        await database.become_leader()
        await first_of(database.stay_leader(), self._lead())

    async def _lead(self) -> None:
        store = self.site.store
        await store.prepare()
        records, jobs, attached = await store.records(), await store.live_jobs(), await store.attached_jobs()
        self.manager = manager = await asyncio.to_thread(Manager, self.site, records, jobs)  # so heartbeats go on
        try:
            for point in self._extensions:
                await asyncio.to_thread(point.resume, manager)
            await self._begin(manager)
            for job in attached:
                await_follower(manager, jobs[job])
            await_step_followers(manager)
            log.info("the leader", extra={"fields": {"epoch": manager.counters.epoch, "jobs": len(jobs)}})
            for extension in manager.extensions.values():
                await extension.open()
            self._serve(manager)
            chores = (forget_the_old, sample_load, watch_waits, outlast_old_leases)
            await first_of(manager.journal.run(), manager.notifier.run(), *(chore(manager) for chore in chores))
        finally:
            manager.end(StoreFailed("the manager is starting again"))
            self.api.stand_by(manager.read_only_reason)
            for extension in manager.extensions.values():
                await extension.close()

    async def _begin(self, manager: Manager) -> None:
        while True:
            try:
                return await manager.begin()
            except (StoreFailed, Refused) as failure:
                if manager.read_only_reason != str(failure):
                    log.error("nothing can be stored: %s", failure)
                manager.read_only_reason = str(failure)
                self._serve(manager)
                await asyncio.sleep(RETRY_S)

    def _serve(self, manager: Manager) -> None:
        self.api.serve(manager)
        self.serving.set()


@asynccontextmanager
async def listening(
    home: Path,
    read_settings: Callable[[], Settings],
    *mounts: Callable[[HttpServer], None],
    private: bool,
    extensions: Sequence[ExtensionPoint[Any]] = (),
    new_pem: Callable[[], str] = self_signed,
) -> AsyncIterator[Daemon]:
    """A daemon with its store and sockets open, and the routes that `mounts` add. The caller locks its home.

    `new_pem` is called if the store has no certificate yet.
    """

    def read_with_hosts() -> Settings:
        return with_host_lists(read_settings())

    settings = read_with_hosts()
    for warning in settings.warnings:
        log.warning("%s", warning)
    async with AsyncExitStack() as stack:
        store = Store(await stack.enter_async_context(aclosing(database_at(settings.manager.store, home))))
        await migrations.create(store.database)
        await refuse_backup(store.database)
        daemon = Daemon(Site(settings, read_with_hosts, store, private), extensions)
        for mount in (*mounts, *(point.mount for point in extensions)):
            mount(daemon.api)
        runner = web.AppRunner(daemon.api.app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        if not private:
            await _listen_for_machines(runner, daemon.site, new_pem)
        await web.UnixSite(runner, stack.enter_context(short_path(home / SOCKET)), backlog=BACKLOG).start()
        stack.callback((home / SOCKET).unlink, missing_ok=True)
        (home / SOCKET).chmod(0o600 if private else 0o666)
        yield daemon


async def _listen_for_machines(runner: web.AppRunner, site: Site, new_pem: Callable[[], str]) -> None:
    from treadle.manager.tls import server_context

    settings = site.settings.manager
    host, port = _host_and_port(settings.listen, "manager.listen")
    for address in settings.addresses:
        _host_and_port(address, "manager.addresses")
    context, fingerprint = await server_context(settings, site.store, new_pem)
    # asyncio gives each TLS connection a buffer of this size; its 256 KiB would cost 2,000 agents half a gigabyte.
    asyncio.sslproto.SSLProtocol.max_size = 32 * 2**10
    try:
        family, _, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(place[:2], family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise TreadleError(f"cannot listen on {settings.listen}: {error.strerror}") from None
    # asyncio accepts its whole backlog at a go. A crowd is better left with the kernel, and let in a few at a time:
    # handshakes that share the processor would all time out together, and hold up everything else.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, FIRST_WORD_S)  # or late ones would gather inside
    await web.SockSite(runner, listener, ssl_context=context, backlog=ACCEPTED_AT_ONCE).start()
    listener.listen(BACKLOG)
    site.host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    own = f"{f'[{site.host}]' if ':' in site.host else site.host}:{runner.addresses[0][1]}"
    site.address = ManagerAddress(tuple(f"https://{address}" for address in settings.addresses or [own]), fingerprint)


def _host_and_port(address: str, setting: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([\w.-]+)|\[([\da-fA-F:]+)\]):(\d{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise InputError(f"{address!r} is not an address; write it like 0.0.0.0:7473", place=setting)
    return match[1] or match[2], int(match[3])
