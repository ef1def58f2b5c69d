"""A device, as its plugin describes it."""

import re
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from treadle.model.attributes import Attribute


class Device(Struct, frozen=True):
    kind: str  # such as nvidia.com/gpu
    id: str  # stable, and unique within its kind on one node
    paths: tuple[str, ...] = ()
    major: int | None = None
    minor: int | None = None
    bus_id: str = ""
    numa_node: int | None = None
    healthy: bool = True
    status: str = ""
    outside_user: str = ""  # who is using it outside this manager; it is not granted meanwhile
    model: str = ""
    memory_mib: int = 0
    attributes: tuple[Attribute, ...] = ()  # besides model and memory; prefixes play no part
    links: dict[str, int] = {}  # by peer id; higher is better
    preferred_sets: tuple[tuple[str, ...], ...] = ()  # sets of ids that hold this device, best first
    draining: bool = False  # unhealthy for new tasks only: those that hold it go on

    @property
    def name(self) -> str:
        """Unique on its node, and spelt as in CDI: nvidia.com/gpu=0."""
        return f"{self.kind}={self.id}"

    @property
    def failed(self) -> bool:
        """Whether the tasks that hold it must be evicted."""
        return not self.healthy and not self.draining


class DeviceUse(Struct, frozen=True):
    """What a device is really doing. None is what its driver does not tell."""

    busy_percent: int | None = None
    memory_mib: int | None = None
    pids: tuple[int, ...] = ()  # of the processes that compute on it


def model_words(model: str) -> list[str]:
    """A GPU type in Slurm is a few words of the model: `a100_80gb` for the "NVIDIA A100-SXM4-80GB"."""
    return re.findall("[a-z0-9]+", model.lower())


@lru_cache(maxsize=1024)
def type_names(model: str) -> tuple[str, ...]:
    """The words of a model's name, and each pair of neighbours joined, as in `rtx3090`."""
    words = model_words(model)
    return tuple(dict.fromkeys([*words, *map("".join, pairwise(words))]))
