"""`manager` and `agent`, the private manager that is both, `down`, `backup` and `restore`."""

import asyncio
import os
import re
import resource
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from treadle.cli.options import conf_options
from treadle.cli.output import warn
from treadle.cli.setup import units
from treadle.cli.setup.service import forget_secret, locked, reloading, serve
from treadle.client import private
from treadle.client.connection import ManagerConnection
from treadle.client.durable import NODE_TICKET, STORE, mark_cluster, protected, relink
from treadle.client.homes import claim_home, find_home, in_cluster, own_home, settings_files
from treadle.config.load import for_daemon, load_settings, missing_services
from treadle.manager.certificate import self_signed
from treadle.model.errors import Refused
from treadle.model.facts import ENDED
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.settings.node import NodeSettings
from treadle.protocol.address import CLUSTER_HOME, CLUSTER_MARK, PORT, SOCKET, ManagerAddress, short_path
from treadle.protocol.client import Describe, Join, Kill, Selection, Wait
from treadle.protocol.errors import VersionSkew
from treadle.words.text import counted

if TYPE_CHECKING:
    from treadle.manager.daemon import Daemon

PRIVATE_LEASE_MS = 365 * 86_400_000  # with one node there is nowhere for a task to run twice
LARGEST_LOG_BYTES = 8 * 2**20

Paths = tuple[Path, ...]
ReadSettings = Callable[[], Settings]


@click.command()
@click.option("--listen", metavar="HOST[:PORT]", help="Where other machines may connect; by default only loopback.")
@click.option("--private", "is_private", is_flag=True, hidden=True)
@conf_options
def manager(listen: str | None, is_private: bool, conf: Paths, overrides: tuple[str, ...], groups: Path | None) -> None:
    """Run the cluster's manager. While there are no nodes, it prints the line with which they join.

    Its state is in $TREADLE_HOME, for root by default /var/lib/treadle. SIGHUP reloads its settings.

    \b
    Example:
      sudo treadle manager --listen 0.0.0.0
    """
    if is_private:
        return _run_private_manager(find_home())

    if listen:
        overrides += (f"manager.listen={listen}" + ("" if re.search(r":\d+$", listen) else f":{PORT}"),)
    home = _cluster_home()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with locked(home / private.LOCK), protected(home, STORE):
        # A new manager will need a certificate, which can be made while it loads.
        new_pem = self_signed if in_cluster(home) else ThreadPoolExecutor().submit(self_signed).result
        return serve(_manage(home, _settings_reader(conf, overrides, groups, home), new_pem))


@click.command()
@click.option("--join", "ticket", envvar="TREADLE_JOIN", metavar="TICKET", help="Join a cluster; needed only once.")
@click.option("--join-only", is_flag=True, help="Exit after joining, so that systemd can run the agent.")
@conf_options
def agent(ticket: str | None, join_only: bool, conf: Paths, overrides: tuple[str, ...], groups: Path | None) -> None:
    """Run this machine's agent. Its tasks go on when it stops. On the manager's machine it needs no --join.

    SIGHUP reloads its settings.

    \b
    Example:
      sudo treadle agent --join TOKEN@head:7473/FINGERPRINT
    """
    from treadle.agent.machine import node_name

    home = _cluster_home()
    click.get_current_context().with_resource(protected(home, NODE_TICKET))
    read_settings = _settings_reader(conf, overrides, groups, home)
    settings = read_settings()
    if ticket:
        _join(home, ticket, node_name(settings.node))
        if join_only:
            return
        options = {"--conf": conf, "--set": overrides, "--groups": [groups] if groups else []}
        os.environ.pop("TREADLE_JOIN", None)
        forget_secret(ticket, ["agent", *(f"{flag}={value}" for flag in options for value in options[flag])])
    for warning in (*settings.warnings, *missing_services(settings)):
        warn(warning)

    def check() -> None:
        from treadle.agent.daemon import check_reload
        from treadle.yarn.node.aux_services import service_account

        check_reload(settings, new := read_settings(), home)
        service_account(new.node)

    if (home / NODE_TICKET).exists():
        address = ManagerAddress.from_ticket((home / NODE_TICKET).read_text(), str(home / NODE_TICKET))
        serve(reloading(_run_agent(settings, home, address), check))
    elif len(settings.manager.addresses) > 1:
        raise Refused("to find the standby too, this agent needs --join; `treadle tokens join` prints a ticket")
    elif in_cluster(home):
        with short_path(home / SOCKET) as path:
            serve(reloading(_run_agent(settings, home, ManagerAddress((path,))), check))
    else:
        raise Refused("this machine is in no cluster; give --join the ticket that `treadle tokens join` prints")


@click.command()
@click.option("--kill", is_flag=True, help="Kill its jobs first.")
def down(kill: bool) -> None:
    """Stop your private manager and agent. Running tasks go on, and the next command picks them up.

    \b
    Example:
      treadle down
    """
    home = find_home()
    if in_cluster(home):
        raise Refused(f"{home} belongs to a cluster, whose daemons are stopped by whoever started them")
    if not (kill or private.running(home)):
        return click.echo("No private manager is running.")
    call = ManagerConnection(ManagerAddress((str(home / SOCKET),)), home).call
    try:
        for job in call(Kill(Selection(states=("waiting", "running")))) if kill else ():
            while call(Wait(job)).state not in ENDED:
                pass
        live_jobs = call(Describe()).live_jobs
    except VersionSkew:  # which is a good reason to stop it
        live_jobs = 0
    private.stop(home)
    unfinished = f", with {counted(live_jobs, 'job')} unfinished; the next command picks them up" if live_jobs else ""
    return click.echo(f"Stopped{unfinished}.")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@conf_options
def backup(file: Path, conf: Paths, overrides: tuple[str, ...], groups: Path | None) -> None:
    """Copy the store to a new file, on the manager's machine, while it runs. The copy holds secrets.

    \b
    Example:
      sudo treadle backup /backups/treadle-monday.db
    """

    from treadle.manager.store import database_at
    from treadle.manager.store.backup import back_up

    home = find_home()
    if home == own_home():
        claim_home(home, 0o700)
        relink(home, STORE)
    settings = load_settings(conf or units.named_settings("manager", home) or settings_files(home), overrides, groups)
    asyncio.run(back_up(database_at(settings.manager.store, home), file))


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@conf_options
def restore(file: Path, conf: Paths, overrides: tuple[str, ...], groups: Path | None) -> None:
    """Fill an empty store from a backup, before the manager starts. Unfinished jobs are held, and tokens end.

    \b
    Example:
      sudo treadle restore /backups/treadle-monday.db
    """

    from treadle.manager.store import backup, database_at

    home = _cluster_home()
    conf = conf or units.named_settings("manager", home)
    with locked(home / private.LOCK), protected(home, STORE):
        database = database_at(_settings_reader(conf, overrides, groups, home)().manager.store, home)
        restored = asyncio.run(backup.restore(file, database))
    click.echo(f"Restored. The next job will be {restored.next_id}. Users' and join tokens have ended.")
    if restored.held_jobs:
        click.echo(f"Held, until an admin runs `treadle release`: {counted(restored.held_jobs, 'unfinished job')}.")
    if restored.nodes:
        click.echo(f"These nodes' keys work; `treadle remove` any that has left since: {', '.join(restored.nodes)}.")


def _cluster_home() -> Path:
    home = Path(os.environ.get("TREADLE_HOME") or (CLUSTER_HOME if os.geteuid() == 0 else own_home())).absolute()
    claim_home(home, 0o755)
    return home


def _settings_reader(
    conf: Paths, overrides: tuple[str, ...], groups: Path | None, home: Path, *, cluster: bool = True
) -> ReadSettings:
    """Looks for the file anew each time, so that one written after the start can be reloaded."""

    return lambda: for_daemon(load_settings(conf or settings_files(home, cluster=cluster), overrides, groups))


def _join(home: Path, ticket: str, node: str) -> None:
    file, offered = home / NODE_TICKET, ManagerAddress.from_ticket(ticket, "--join")
    held = ManagerAddress.from_ticket(file.read_text(), str(file)) if file.exists() else None
    try:
        own = ManagerConnection(offered).call(Join(node, root=os.geteuid() == 0))
    except Refused as refusal:
        if not held or held.fingerprint != offered.fingerprint:
            raise
        warn(f"this machine has joined before, so it keeps its key and takes only the ticket's addresses ({refusal})")
        own = replace(offered, token=held.token).ticket()
    file.touch(0o600)
    file.write_text(f"{own}\n")
    (home / CLUSTER_MARK).touch()


async def _run_agent(settings: Settings, home: Path, address: ManagerAddress) -> None:
    from treadle.agent.daemon import run_agent
    from treadle.slurm.node import BatchAgentExtension
    from treadle.yarn.node.extension import YarnAgentExtension

    async with aclosing(YarnAgentExtension(home, address, settings.node)) as yarn:
        await run_agent(settings, home, address, {"yarn": yarn, "slurm": BatchAgentExtension(home)})


async def _manage(home: Path, read_settings: ReadSettings, new_pem: Callable[[], str]) -> None:
    from treadle.manager.daemon import first_of, listening
    from treadle.web.mount import mount
    from treadle.yarn.manager.switch import YARN

    async with listening(home, read_settings, mount, private=False, extensions=[YARN], new_pem=new_pem) as daemon:
        mark_cluster(home)
        await first_of(daemon.run(), _print_join_line(daemon), daemon.reload_on_hangup())


async def _print_join_line(daemon: "Daemon") -> None:
    if ticket := await daemon.first_ticket():
        click.echo(f"To add a node, run there within a day:\n\n  treadle agent --join {ticket}\n")
        if daemon.site.host in ("127.0.0.1", "::1", "localhost"):
            click.echo("Only this machine can connect; --listen 0.0.0.0 lets others.")
    await asyncio.Future()


def _run_private_manager(home: Path) -> None:
    """Forks into the background. Whoever started it reads its output, an error or READY, until that is closed."""
    from logging.handlers import RotatingFileHandler

    if os.fork():
        os._exit(0)
    read, read_open = (
        _settings_reader((), more, None, home, cluster=False) for more in ((), ("scheduler.create_queues=true",))
    )

    def read_settings() -> Settings:
        settings = read()
        settings = settings if settings.queues else read_open()  # as an override, which `why` reads again too
        node = settings.node if given == private.Allotment.own() else _within(settings.node, given)
        return replace(settings, manager=replace(settings.manager, lease_ms=PRIVATE_LEASE_MS), node=node)

    for name in ("TREADLE_CONF", "TREADLE_DEVICE_ROOT"):
        if path := os.environ.get(name):
            os.environ[name] = str(Path(path).absolute())
    os.chdir(home)  # so as to hold nobody's mount
    with locked(home / private.LOCK), protected(home, STORE):
        if in_cluster(home):
            raise Refused(f"{home} belongs to a cluster; start its manager with `treadle manager`")
        given = private.adopt_allotment(home)
        log = RotatingFileHandler(home / private.LOG, maxBytes=LARGEST_LOG_BYTES, backupCount=1)
        serve(_manage_privately(home, read_settings), log)


def _within(node: NodeSettings, given: private.Allotment) -> NodeSettings:
    """Caps the node at what the manager was first given, for one that was restarted outside that cgroup."""
    from treadle.agent.machine import offered

    named, found = node.resources, offered(node)
    memory_mib = named.memory_mib or min(found.memory_mib, given.memory_mib - given.memory_mib // 10)
    cpu_milli = named.cpu_milli or min(found.cpu_milli, given.cpu_milli)
    return replace(node, resources=Resources(memory_mib, cpu_milli, named.named_milli))


async def _manage_privately(home: Path, read_settings: ReadSettings) -> None:
    from treadle.manager.daemon import first_of, listening
    from treadle.web.mount import mount
    from treadle.yarn.manager.switch import YARN

    async def announce_and_stay(daemon: "Daemon") -> None:
        await daemon.first_node()
        click.echo(private.READY)
        with (home / private.LOG).open("a") as log:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
        await daemon.until_idle()

    async def run_own_agent(daemon: "Daemon") -> None:
        await daemon.serving.wait()
        with short_path(home / SOCKET) as path:
            await _run_agent(daemon.site.settings, home, ManagerAddress((path,)))

    async with listening(home, read_settings, mount, private=True, extensions=[YARN]) as daemon:
        try:
            await first_of(daemon.run(), run_own_agent(daemon), announce_and_stay(daemon))
        finally:
            if daemon.manager and all(job.ended for job in daemon.manager.jobs.values()):
                (home / private.ALLOTMENT).unlink(missing_ok=True)
