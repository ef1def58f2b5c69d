"""What a task needs in order to use its devices: variables, device files, mounts and volumes."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NoReturn, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

from treadle.model.errors import InputError

_Value = TypeVar("_Value")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,254}", re.ASCII)  # what container engines accept, and a safe folder name
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class DeviceMount(Struct, frozen=True):
    host_path: str  # a device file
    container_path: str = ""  # empty is the host's path
    permission: Literal["r", "rw"] = "rw"  # only cgroups tell r from rw

    def __post_init__(self) -> None:
        force_setattr(self, "container_path", self.container_path or self.host_path)
        _check_path(self.host_path)
        _check_path(self.container_path)
        if self.permission not in ("r", "rw"):
            raise InputError(f"the permission for {self.host_path} is {self.permission!r}; it must be r or rw")


class VolumeMount(Struct, frozen=True):
    source: str  # a path on the host, or the name of a volume
    container_path: str = ""  # empty is the host's path
    read_only: bool = False  # whether the task is kept from writing there

    def __post_init__(self) -> None:
        force_setattr(self, "container_path", self.container_path or self.source)
        _check_path(self.container_path)
        if not _NAME.fullmatch(self.source):
            _check_path(self.source)

    @property
    def is_named(self) -> bool:
        return not self.source.startswith("/")


class Volume(Struct, frozen=True):
    """A named volume to create before the task starts, or to delete when it has ended. A spec may ask for both."""

    name: str  # as a mount gives it for its source
    operation: Literal["create", "delete"] = "create"  # create it before the task, or delete it after
    driver: str = ""  # empty is the engine's own

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError(f"{self.name!r} is not the name of a volume; use letters, digits and _.-")
        if self.operation not in ("create", "delete"):
            raise InputError(f"the operation on volume {self.name} is {self.operation!r}; it must be create or delete")


class RuntimeSpec(Struct, frozen=True, omit_defaults=True):
    """Checked, sorted and rid of repeats when it is made, so that equal needs are equal values."""

    runtime: str = ""  # a hint for tasks in images; empty means runc
    env: Mapping[str, str] = {}  # variables for the task
    devices: tuple[DeviceMount, ...] = ()  # by container path
    mounts: tuple[VolumeMount, ...] = ()  # by container path, so a folder comes before what is mounted inside it
    volumes: tuple[Volume, ...] = ()
    cdi_devices: tuple[str, ...] = ()  # as vendor.com/class=name, for an engine to apply what only it can, like hooks

    def __post_init__(self) -> None:
        if self.runtime and not _NAME.fullmatch(self.runtime):
            raise InputError(f"{self.runtime!r} is not the name of a container runtime")
        for name, value in self.env.items():
            if not _VARIABLE.fullmatch(name) or not isinstance(value, str) or "\0" in value:
                raise InputError(f"{name}={value!r} is not an environment variable")
        for name in self.cdi_devices:
            if not re.fullmatch(r"\w[\w.-]*/[\w.-]+=[\w.:-]+", name, re.ASCII):
                raise InputError(f"{name!r} is not the name of a CDI device; write it like vendor.com/class=0")
        mounts: list[DeviceMount | VolumeMount] = [*self.devices, *self.mounts]
        _agreed("the path", ((mount.container_path, mount) for mount in mounts))
        _agreed("the driver of volume", ((volume.name, volume.driver) for volume in self.volumes))
        force_setattr(self, "env", _FrozenDict(sorted(self.env.items())))
        force_setattr(self, "devices", tuple(sorted(set(self.devices), key=lambda mount: mount.container_path)))
        force_setattr(self, "mounts", tuple(sorted(set(self.mounts), key=lambda mount: mount.container_path)))
        force_setattr(self, "volumes", tuple(sorted(set(self.volumes), key=lambda v: (v.name, v.operation))))
        force_setattr(self, "cdi_devices", tuple(sorted(set(self.cdi_devices))))


def merge(*specs: RuntimeSpec) -> RuntimeSpec:
    """One spec that meets them all. Raises InputError where two disagree."""
    runtimes = _agreed("the container", (("runtime", spec.runtime) for spec in specs if spec.runtime))
    return RuntimeSpec(
        runtimes.get("runtime", ""),
        _agreed("the variable", (pair for spec in specs for pair in spec.env.items())),
        tuple(mount for spec in specs for mount in spec.devices),
        tuple(mount for spec in specs for mount in spec.mounts),
        tuple(volume for spec in specs for volume in spec.volumes),
        tuple(name for spec in specs for name in spec.cdi_devices),
    )


def _agreed(what: str, pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    values: dict[str, _Value] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            raise InputError(f"conflict over {what} {key}: {values[key]!r} against {value!r}")
    return values


def _check_path(path: str) -> None:
    if not isinstance(path, str) or not path.startswith("/") or not path.isprintable() or ".." in path.split("/"):
        raise InputError(f"{path!r} is not an absolute path in plain text")


class _FrozenDict(dict[str, str]):
    """Unlike a mapping proxy, it can be hashed, encoded and pickled."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a runtime spec cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return type(self), (dict(self),)
