"""Settings of what a node reports about itself."""

from typing import Annotated

from msgspec import Meta, Struct


class AttributeSettings(Struct, frozen=True):
    values: str = ""  # 'os=debian,cuda(version)=12.2', or Hadoop's 'os,STRING,debian:zone,STRING,a'
    script: str = ""  # prints lines like NODE_ATTRIBUTE:zone,STRING,a
    script_args: tuple[str, ...] = ()  # given to the script
    interval_ms: int = 600_000  # between runs of the script; 0 or less runs it once
    timeout_ms: Annotated[int, Meta(gt=0)] = 1_200_000  # for one run of the script
