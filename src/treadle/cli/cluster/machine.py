"""`devices` and `doctor`, which look at this machine and need no manager."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from treadle.agent.doctor import examine
from treadle.cli.options import conf_options
from treadle.cli.output import json_option, print_json, print_table, warn
from treadle.cli.setup import units
from treadle.client.homes import find_home, settings_files
from treadle.config.load import load_settings
from treadle.devices.files import device_root
from treadle.devices.inventory import Inventory
from treadle.devices.plugins.cdi import spec_of
from treadle.devices.plugins.nvidia.faults import Faults
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import InputError, nearest_hint
from treadle.model.resources import resource_name
from treadle.model.settings import Settings
from treadle.words.amounts import memory
from treadle.words.text import counted


@click.command()
@click.argument("kind", required=False)
@click.option("--cdi", is_flag=True, help="Print a CDI spec, for Podman or Docker.")
@click.option("--clear", metavar="UUID", help="Put a GPU back in use that an Xid took out, once you have seen to it.")
@json_option
@conf_options
def devices(kind: str | None, cdi: bool, clear: str | None, as_json: bool, **source: Any) -> None:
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
    inventory = Inventory(_settings(**source).node.devices, faults_in=home)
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


def _settings(conf: tuple[Path, ...], overrides: tuple[str, ...], groups: Path | None) -> Settings:
    return load_settings(conf or units.named_settings("agent", find_home()) or settings_files(), overrides, groups)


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
        "holder": device.outside_user or None,  # this command is no agent, so it sees every user as outside Treadle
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


@click.command()
@json_option
@conf_options
def doctor(as_json: bool, **source: Any) -> None:
    """Say what an agent that you start on this machine can enforce, and how to get more. It tries each for real.

    \b
    Example:
      sudo treadle doctor
    """
    diagnosis = examine(_settings(**source).node, find_home())
    if as_json:
        return print_json(diagnosis)
    click.echo(f"Isolation: {diagnosis.isolation}\n")
    width = max(len(check.name) for check in diagnosis.checks)
    for check in diagnosis.checks:
        mark = click.style("yes", "green") if check.ok else click.style("no ", "yellow")
        click.echo(f"{mark}  {check.name:<{width}}  {check.detail}")
    if advice := dict.fromkeys(check.advice for check in diagnosis.checks if not check.ok and check.advice):
        click.echo("\nTo get more:\n" + "\n".join(f"  {line}" for line in advice))
    return None
