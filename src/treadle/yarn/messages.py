"""What the two sides say to each other, as extension messages on the agent's link."""

from typing import Literal

from msgspec import Struct, field

TUNNEL_PATH = "/v1/yarn-tunnel"
SHUFFLE = "mapreduce_shuffle"
ListenerName = Literal["rpc", "web", "proxy"]


class NodePorts(Struct, frozen=True):
    """A node's own ports. They are part of its id, so it keeps them where it can; 0 is any."""

    containers: int = 0
    shuffle: int = 0
    aux_services: tuple[str, ...] = ()  # that it hosts, on ports that their clients know


class NodeConfig(Struct, frozen=True):
    """All that the manager tells a node, which answers with its `NodePorts`. None in its place switches YARN off."""

    node: str
    address: str
    ports: NodePorts
    listeners: dict[ListenerName, int] = field(name="doors")  # the manager's ports, for the node's loopback too
    network: str  # whose loopback the manager is on
    site_xml: str
    env: dict[str, str]
    cache_mib: int
    applications: tuple[str, ...]  # whose folders are still needed here


class FileToLocalize(Struct, frozen=True):
    link: str  # its name in the container's folder
    url: str
    modified_ms: int
    type: str  # ARCHIVE, FILE or PATTERN
    pattern: str = ""


class Relaunch(Struct, frozen=True):
    """When a command that has failed runs again, in the same container."""

    exit_codes: list[int]  # none is any
    most: int  # times, within the window
    window_s: int
    pause_s: int


class ContainerSetup(Struct, frozen=True):
    """One container, as its master described it."""

    application: str
    files: list[FileToLocalize]
    credentials: bytes
    env: dict[str, str]  # may refer to other variables
    command: str
    shuffle_secret: bytes = b""
    relaunch: Relaunch | None = None
    aux_services: tuple[str, ...] = ()  # that it uses, besides the shuffle
