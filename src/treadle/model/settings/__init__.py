"""Every setting, as plain values.

In treadle.toml a section is a field of `Settings`, and a key is a field's name without its unit (`_ms`, `_mib`).
"""

from typing import Any

from msgspec import Struct, field

from treadle.model.partitions import PartitionSettings
from treadle.model.settings.capacity import CapacitySettings
from treadle.model.settings.fair import FairSettings
from treadle.model.settings.manager import HostLists, ManagerSettings
from treadle.model.settings.node import NodeSettings
from treadle.model.settings.notifications import NotificationSettings
from treadle.model.settings.replay import ReplaySettings
from treadle.model.settings.scheduler import ProjectSettings, QueueSettings, SchedulerSettings
from treadle.model.settings.yarn import YarnKey, YarnSettings


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """The scheduling settings as their files gave them, for a what-if. It holds no address or password."""

    tables: dict[str, dict[str, Any]] = {}  # Treadle's sections, by file; the last has the last word
    groups: dict[str, tuple[str, ...]] = {}  # from the groups file
    properties: dict[str, dict[str, str]] | None = None  # Hadoop's, by file; None where it has no files
    allocations: dict[str, Any] | None = None  # the tree of the Fair scheduler's file
    overrides: dict[str, str] = {}  # of Hadoop's keys


class Origin(Struct, frozen=True):
    file: str
    line: int


class SettingsSource(Struct, frozen=True):
    """What settings were loaded from, so that they can be loaded again with changes."""

    paths: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    groups: str | None = None
    snapshot: Snapshot = field(default_factory=Snapshot)


class Settings(Struct, frozen=True):
    scheduler: SchedulerSettings = field(default_factory=SchedulerSettings)
    queues: dict[str, QueueSettings] = {}  # by whole path, such as root.lab.vision; missing parents are implied
    projects: dict[str, ProjectSettings] = {}  # that jobs are charged to
    partitions: dict[str, PartitionSettings] = {}  # for Slurm's commands; without any, each leaf queue is one
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    node: NodeSettings = field(default_factory=NodeSettings)
    manager: ManagerSettings = field(default_factory=ManagerSettings)
    notifications: NotificationSettings = field(default_factory=NotificationSettings)
    groups: dict[str, tuple[str, ...]] = {}  # by user

    # From Hadoop's files. One of `capacity` and `fair`, where there is one, takes the place of the `share` policy.
    yarn: YarnSettings = field(default_factory=YarnSettings)
    capacity: CapacitySettings | None = None
    fair: FairSettings | None = None
    yarn_clients: dict[str, str] = {}  # properties that no daemon reads, for the yarn-site.xml that clients are given
    yarn_keys: tuple[YarnKey, ...] = ()
    yarn_services: dict[str, str] = {}  # the auxiliary ones that are listed, each with a warning for if it is missing

    hosts: HostLists = field(default_factory=HostLists)  # only a manager's settings have them
    source: SettingsSource = field(default_factory=SettingsSource)
    origins: dict[str, Origin] = {}  # by key, as its file spells it
    warnings: tuple[str, ...] = ()
    approximations: tuple[str, ...] = ()  # why YARN mode would not be exact
