"""Settings of yarn-site.xml and resource-types.xml that both of Hadoop's policies share."""

from msgspec import Struct


class YarnSettings(Struct, frozen=True):
    pass
