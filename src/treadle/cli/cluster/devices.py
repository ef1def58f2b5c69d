"""treadle devices"""

from pathlib import Path

import click
from msgspec.structs import asdict

from treadle.cli.configuring import conf_options
from treadle.cli.output import json_option, print_json, print_table, warn
from treadle.client.homes import find_home, settings_files
from treadle.config.load import load_settings
from treadle.devices.cdi import spec_of
from treadle.devices.files import device_root
from treadle.devices.inventory import Inventory
from treadle.devices.plugins.nvidia.faults import Faults
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import InputError, nearest_hint
from treadle.model.resources import resource_name
from treadle.words.amounts import memory
from treadle.words.text import counted


@click.command()
@click.argument("kind", required=False)
@click.option("--cdi", is_flag=True, help="Print a CDI spec, for Podman or Docker.")
@click.option("--clear", metavar="UUID", help="Put a GPU back in use that an Xid took out, once you have seen to it.")
@json_option
@conf_options
def devices(
    kind: str | None,
    cdi: bool,
    clear: str | None,
    as_json: bool,
    conf: tuple[Path, ...],
    overrides: tuple[str, ...],
    groups: Path | None,
) -> None:
    """List this machine's devices, or those of one KIND. No manager need be running.

    \b
    Examples:
      treadle devices
      treadle devices nec.com/ve --cdi > /etc/cdi/ve.json
      sudo treadle devices --clear GPU-8932f937-d72c-4106-c12f-20bd9faed9f6
    """
    home = find_home() / "node"
    if clear is not None:
        return _clear(home, clear)
    inventory = Inventory(load_settings(conf or settings_files(), overrides, groups).node.devices, watching=home)
    scan = inventory.scan()
    for problem in scan.problems.values():
        warn(problem)
    if inventory.hidden:
        warn(f"a variable such as CUDA_VISIBLE_DEVICES hides {counted(len(inventory.hidden), 'device')}")
    found = [device for device in scan.devices if kind in (None, device.kind, resource_name(device.kind))]
    if kind and not found:
        raise InputError(f"this machine has no {kind}" + nearest_hint(kind, {device.kind for device in scan.devices}))
    if cdi:
        print_json(spec_of(_only_kind(found), {device.id: inventory.spec(device) for device in found}))
    elif as_json:
        print_json([device_json(device, inventory.usage.get(device.name, DeviceUse())) for device in found])
    elif found:
        header = ("KIND", "ID", "MODEL", "MEMORY", "PATH", "HEALTHY", "STATUS", "BUSY", "HOLDER")
        rows = [_row(device, inventory.usage.get(device.name, DeviceUse())) for device in found]
        print_table(header, rows, right=("MEMORY", "BUSY"))
    else:
        click.echo("No devices were found. Those that no plugin knows can be listed in treadle.toml.")
    return None


def _clear(home: Path, uuid: str) -> None:
    try:
        cleared = Faults(device_root(), home, read_only=False).clear(uuid)
    except OSError as error:
        raise InputError(f"{error.strerror}; run this as the agent's user", error.filename) from None
    click.echo(f"Cleared {cleared}. It takes work again, unless its driver still reports a fault.")


def _only_kind(found: list[Device]) -> str:
    kinds = list(dict.fromkeys(device.kind for device in found))
    if not kinds:
        raise InputError("this machine has no devices to describe")
    if len(kinds) > 1:
        raise InputError(f"a CDI spec holds one kind, and this machine has {', '.join(kinds)}; name one of them")
    return kinds[0]


def device_json(device: Device, use: DeviceUse) -> dict[str, object]:
    plain = ("kind", "id", "paths", "major", "minor", "healthy", "status", "model", "memory_mib", "bus_id", "numa_node")
    return {
        **{name: value for name, value in asdict(device).items() if name in plain},
        "draining": device.draining,
        "path": device.paths[0] if device.paths else None,
        "holder": device.outside_user or None,  # to an onlooker, every user is outside
        "busy_percent": use.busy_percent,
        "used_memory_mib": use.memory_mib,
        "attributes": {attribute.name: attribute.value for attribute in device.attributes},
        "links": device.links,
    }


def _row(device: Device, use: DeviceUse) -> list[str]:
    cells = (
        device.kind,
        device.id,
        device.model,
        memory(device.memory_mib) if device.memory_mib else "",
        device.paths[0] if device.paths else "",
        "yes" if device.healthy else "no",
        device.status,
        "" if use.busy_percent is None else f"{use.busy_percent}%",
        device.outside_user,
    )
    return [cell or "-" for cell in cells]
