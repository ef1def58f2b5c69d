"""Switches YARN's protocols on and off."""

from typing import Annotated

from msgspec import Meta, Struct, field

from treadle.model.bounds import Name, Positive, Text
from treadle.protocol.program import VariableName
from treadle.protocol.request import Request

Port = Annotated[int, Meta(ge=0, le=65535)]
SITE_MARK = "Written by treadle yarn, which may write it again."
# Those that a container takes from its agent's environment.
INHERITED = (
    *("JAVA_HOME", "PATH", "LANG", "TZ", "CLASSPATH_PREPEND_DISTCACHE"),
    *(f"HADOOP_{name}" for name in ("HOME", "CONF_DIR", "COMMON_HOME", "HDFS_HOME", "YARN_HOME", "MAPRED_HOME")),
)


class YarnAccess(Struct, frozen=True):
    site_xml: str  # the yarn-site.xml with which clients find the cluster
    rpc_address: str
    web_address: str


class EnableYarn(Request[YarnAccess], frozen=True):
    """Serves YARN's clients from now on. What is left out stays as it was; port 0 is any that is free."""

    listen: Name | None = None
    rpc_port: Port | None = None
    web_port: Port | None = None
    proxy_port: Port | None = None
    trusted: tuple[Name, ...] | None = None  # networks from which a claimed name is believed
    env: dict[VariableName, Text] = field(default_factory=dict)  # for every container; an empty value takes one away
    cache_mib: Positive | None = None  # of one user's files on one node


class DescribeYarn(Request[YarnAccess], frozen=True):
    """Says how YARN's clients reach the cluster."""


class DisableYarn(Request[None], frozen=True):
    """Stops serving YARN's clients, unless an application is still running."""
