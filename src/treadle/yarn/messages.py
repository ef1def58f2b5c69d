"""What the two sides say to each other, as extension messages on the agent's link."""

from typing import Literal

from msgspec import Struct

TUNNEL_PATH = "/v1/yarn-tunnel"
SHUFFLE = "mapreduce_shuffle"
Door = Literal["rpc", "web", "proxy"]


class Ports(Struct, frozen=True):
    """A node's own. They are part of its name, so it keeps them where it can; 0 is any."""

    containers: int = 0
    shuffle: int = 0


class Orders(Struct, frozen=True):
    """All that a node is to do. It answers with its `Ports`. None in place of this switches YARN off."""

    node: str
    address: str
    ports: Ports
    doors: dict[Door, int]  # the manager's ports, to be offered on the node's loopback too
    network: str  # whose loopback the manager is on
    site_xml: str
    env: dict[str, str]
    cache_mib: int
    applications: tuple[str, ...]  # whose folders are still needed here


class File(Struct, frozen=True):
    link: str  # its name in the container's folder
    url: str
    modified_ms: int
    type: str  # ARCHIVE, FILE or PATTERN
    pattern: str = ""


class Setup(Struct, frozen=True):
    """One container, as its master described it."""

    application: str
    files: list[File]
    credentials: bytes
    env: dict[str, str]  # may refer to other variables
    command: str
    shuffle_secret: bytes = b""
