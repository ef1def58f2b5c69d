"""A Treadle plugin for an imaginary FPGA card: /dev/acme<N>, described in /sys/class/acme/acme<N>."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from treadle.devices import Device, DeviceMount, Plugin, RuntimeSpec


class AcmeCards(Plugin):
    def devices(self) -> Iterator[Device]:
        for folder in sorted(self.root.glob("sys/class/acme/acme*")):
            try:
                state = (folder / "state").read_text().strip()
            except OSError as error:  # one broken card must not hide the others
                state = str(error)
            yield Device(
                kind="acme.example/fpga",
                id=folder.name,
                paths=(str(self.root / "dev" / folder.name),),
                healthy=state == "ready",
                status=state,
                model="Acme One",
            )

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        return RuntimeSpec(
            env={"ACME_CARDS": ",".join(device.id for device in devices)},
            devices=tuple(DeviceMount(device.paths[0], permission="rw") for device in devices),
        )

    def variables(self) -> dict[str, str]:
        return {"ACME_CARDS": ""}

    def release(self, devices: Sequence[Device]) -> None:
        for device in devices:  # the next user must not find this one's design on the card
            Path(self.root, "sys/class/acme", device.id, "erase").write_text("1")
