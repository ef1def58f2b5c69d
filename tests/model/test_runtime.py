import pickle

import msgspec
import pytest

from treadle.model.errors import InputError
from treadle.model.runtime import DeviceMount, RuntimeSpec, Volume, VolumeMount, merge

SPEC = RuntimeSpec(
    "nvidia",
    {"B": "2", "A": "1"},
    (DeviceMount("/dev/a", "/dev/z", "r"), DeviceMount("/dev/b"), DeviceMount("/dev/b", "/dev/b")),
    (VolumeMount("/opt/lib", "/opt/x/lib", read_only=True), VolumeMount("cache", "/opt/x")),
    (Volume("cache", "delete"), Volume("cache"), Volume("other", driver="nfs")),
    ("vendor.com/class=0",),
)


def test_a_spec_is_ordered_and_loses_only_repeats():
    assert [file.container_path for file in SPEC.devices] == ["/dev/b", "/dev/z"]
    assert [(mount.source, mount.is_named) for mount in SPEC.mounts] == [("cache", True), ("/opt/lib", False)]
    assert [volume.operation for volume in SPEC.volumes] == ["create", "delete", "create"]


def test_a_spec_is_a_value():
    copies = msgspec.json.decode(msgspec.json.encode(SPEC), type=RuntimeSpec), pickle.loads(pickle.dumps(SPEC))
    assert {*copies, merge(SPEC, RuntimeSpec(), SPEC)} == {SPEC}
    for spec in (SPEC, *copies):
        with pytest.raises(TypeError):
            spec.env["A"] = "3"


@pytest.mark.parametrize(
    "other",
    [
        RuntimeSpec("runc"),
        RuntimeSpec(env={"A": "2"}),
        RuntimeSpec(devices=(DeviceMount("/dev/b", permission="r"),)),
        RuntimeSpec(devices=(DeviceMount("/dev/c", "/dev/z", "r"),)),
        RuntimeSpec(mounts=(VolumeMount("/dev/z"),)),
        RuntimeSpec(mounts=(VolumeMount("/opt/lib", "/opt/x/lib"),)),
        RuntimeSpec(volumes=(Volume("other"),)),
    ],
)
def test_a_conflict_is_an_error(other):
    with pytest.raises(InputError, match="conflict over"):
        merge(SPEC, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda: DeviceMount("dev/a"),
        lambda: DeviceMount(None),
        lambda: DeviceMount("/dev/../etc"),
        lambda: DeviceMount("/dev/a", permission="rwm"),
        lambda: VolumeMount("cache"),
        lambda: VolumeMount("../x", "/x"),
        lambda: Volume("-rf"),
        lambda: Volume("a", "make"),
        lambda: RuntimeSpec("--privileged"),
        lambda: RuntimeSpec(env={"A=B": ""}),
        lambda: RuntimeSpec(env={"A": 1}),
        lambda: RuntimeSpec(cdi_devices=("/dev/mem",)),
    ],
)
def test_what_cannot_be_launched_cannot_be_made(make):
    with pytest.raises(InputError):
        make()
