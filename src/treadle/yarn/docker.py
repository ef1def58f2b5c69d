"""Reads the variables by which a container asks for an image. The manager checks them, and the node acts on them."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from treadle.model.errors import InputError
from treadle.model.runtime import VolumeMount

_TYPE = "YARN_CONTAINER_RUNTIME_TYPE"
_PREFIX = "YARN_CONTAINER_RUNTIME_DOCKER_"
# YARN uses a host name only on a network of the container's own, and delays removal only for debugging.
_HARMLESS = ("CONTAINER_HOSTNAME", "DELAYED_REMOVAL", "IMAGE_FILE")
# The values that ask for what a container gets anyway.
_USUAL = {
    "CONTAINER_NETWORK": ("host",),
    "CONTAINER_PID_NAMESPACE": ("host",),
    "CONTAINER_RUNTIME": ("runc", "nvidia"),
    "RUN_OVERRIDE_DISABLE": ("false",),
    "RUN_PRIVILEGED_CONTAINER": ("false",),
    "SERVICE_MODE": ("false",),
}
_MOUNT = re.compile(r"([^:]+):([^:]+)(?::(ro|rw)(?:\+r?private)?)?")


class DockerRequest(NamedTuple):
    image: str
    host_mounts: tuple[VolumeMount, ...]
    file_mounts: dict[str, str]  # by their paths in the image, the names of localized files


def image_of(env: Mapping[str, str]) -> str:
    """Empty for a container that runs on the host."""
    return env.get(f"{_PREFIX}IMAGE", "").strip() if _runtime(env) == "docker" else ""


def docker_request(env: Mapping[str, str], links: Collection[str]) -> DockerRequest | None:
    """None for a container that runs on the host. `links` are the names of its files."""
    runtime = _runtime(env)
    if runtime in ("", "default"):
        return None
    if runtime != "docker":
        raise InputError(f"there is no runtime {runtime}; use docker or default", _TYPE)
    asked = {name.removeprefix(_PREFIX): value.strip() for name, value in env.items() if name.startswith(_PREFIX)}
    image, mounts = asked.pop("IMAGE", ""), asked.pop("MOUNTS", "")
    if not re.fullmatch(r"[\w/][\w./:@+-]{0,1000}", image, re.ASCII):
        raise InputError(f"{image!r} is not the name of an image", f"{_PREFIX}IMAGE")
    for name, value in asked.items():
        if value and name not in _HARMLESS and value.lower() not in _USUAL.get(name, ()):
            usual = f", or set it to {' or '.join(_USUAL[name])}" if name in _USUAL else ""
            raise InputError(f"Treadle cannot honour this; leave it out{usual}", f"{_PREFIX}{name}")
    try:
        return DockerRequest(image, *_mounts(mounts, links))
    except InputError as error:
        raise InputError(str(error), f"{_PREFIX}MOUNTS") from None


def _runtime(env: Mapping[str, str]) -> str:
    return env.get(_TYPE, "").strip().lower()


def _mounts(text: str, links: Collection[str]) -> tuple[tuple[VolumeMount, ...], dict[str, str]]:
    of_host, of_files = [], {}
    for item in filter(None, map(str.strip, text.split(","))):
        if not (parts := _MOUNT.fullmatch(item)):
            raise InputError(f"{item!r} is not SOURCE:TARGET:ro or SOURCE:TARGET:rw")
        source, target, mode = parts.groups()
        if source.startswith("/"):
            of_host.append(VolumeMount(source, target, read_only=mode == "ro"))
        elif source in links and mode == "ro" and target.startswith("/"):
            of_files[target] = source
        else:
            raise InputError(f"{item!r} mounts neither a whole path nor, as ro, one of the container's files")
    return tuple(of_host), of_files
