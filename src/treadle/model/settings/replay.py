"""What replay assumes where a trace is silent."""

from msgspec import Struct

from treadle.model.resources import Resources


class ReplaySettings(Struct, frozen=True):
    node_size: Resources = Resources(10_240, 10_000)
    container_size: Resources = Resources(1024, 1000)
    master_size: Resources = Resources(1024, 1000)
    label: str = ""
    sizes_from_properties: bool = False
    baseline: int | None = None  # the moment that becomes time 0, in ms since 1970; None is the earliest submission
