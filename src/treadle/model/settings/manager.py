"""Settings of the manager."""

from typing import Annotated

from msgspec import Meta, Struct

from treadle.model.resources import MILLI, Resources
from treadle.model.settings.scheduler import Positive

DAY_MS = 86_400_000


class HostLists(Struct, frozen=True):
    """The names and addresses in the include and exclude files, in lower case."""

    included: tuple[str, ...] = ()
    excluded: dict[str, int | None] = {}  # with how many ms its tasks may go on, if given; negative is for ever


class ManagerSettings(Struct, frozen=True):
    listen: str = "127.0.0.1:7473"  # for agents and for users on other machines; always TLS
    addresses: tuple[str, ...] = ()  # host:port of this manager and its standby, as others reach them
    store: str = ""  # a postgresql:// URL; empty is SQLite, in the manager's home
    certificate: str = ""  # a PEM file of your own, with its chain; empty has the manager make one
    private_key: str = ""  # where it is not in the certificate's file

    admins: tuple[str, ...] = ()  # besides root and the manager's own user; groups as @name
    allow_root: bool = False  # whether root may submit jobs
    include_file: str = ""  # lists hosts, as Hadoop's does; if it names any, every other node is drained
    exclude_file: str = ""  # lists hosts that are drained

    default_size: Resources = Resources(1024, MILLI)  # of a task that asks for no GPU
    default_memory_per_cpu_mib: int | None = None  # of such a task with --cpus; by default their part of the node
    max_tasks: Positive = 100_000  # in one job
    max_user_jobs: Positive = 100_000  # waiting and running
    max_user_submissions_mib: Positive = 1024  # of the scripts, arguments and variables of one user's unfinished jobs
    requests_per_second: Positive = 1000  # from one user, who may also spend ten seconds' worth at once
    why_time_ms: Positive = 6000  # for trying remedies; with a standby, clients wait only 8 s for any answer

    lease_ms: Annotated[int, Meta(ge=1000)] = 600_000  # after this long without a manager, a node freezes its tasks
    margin_ms: Positive = 30_000  # after the lease, before a silent node's tasks are tried elsewhere
    trust_clock: bool = False  # follow this machine's wall clock, however far it jumps
    history_ms: Positive = 180 * DAY_MS  # how long ended jobs and the audit trail are kept
    last_words_mib: Annotated[int, Meta(ge=0)] = 32  # of the ends of failed tasks' output, kept for when nodes are down
    hook: tuple[str, ...] = ()  # a command, run for each job and node event with its JSON on standard input
    idle_ms: Positive = 300_000  # a private manager leaves after this long with nothing to do
