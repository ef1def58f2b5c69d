"""A running virtual machine, with systemd, pure cgroup v2 and no network. What it writes is thrown away."""

import json
import shlex
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.live.rig import until

PATIENCE_S = 400  # it is emulated
SETTINGS = "/etc/treadle/treadle.toml"
_NEEDLESS = "podman podman-restart podman-auto-update serial-getty@ttyS0 getty@tty1 systemd-udev-trigger e2scrub_reap"
_KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet mitigations=off fsck.mode=skip" + "".join(
    f" systemd.mask={name}.service" for name in _NEEDLESS.split()
)


class VirtualMachine(ExitStack):
    def __init__(self, image):
        super().__init__()
        self._folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="treadle-vm-")))
        qemu = subprocess.Popen([
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "2048"),
            *("-nodefaults", "-nic", "none", "-display", "none"),
            *("-kernel", image / "vmlinuz", "-initrd", image / "initrd.img"),
            *("-append", _KERNEL_OPTIONS),
            *("-drive", f"file={image / 'disk.img'},format=raw,if=virtio,snapshot=on"),
            *("-serial", f"file:{folder}/console", "-serial", f"unix:{folder}/shell,server=on"),
        ], stdin=subprocess.DEVNULL)  # fmt: skip
        self.callback(qemu.wait)
        self.callback(qemu.kill)
        wire = self.enter_context(socket.socket(socket.AF_UNIX))
        until(lambda: wire.connect_ex(f"{folder}/shell") == 0, "qemu")
        wire.settimeout(PATIENCE_S + 60)
        self._shell = self.enter_context(wire.makefile("rw", errors="replace"))

    def await_boot(self):
        try:
            while not (line := self._shell.readline()).endswith('"ready"\n'):
                assert line, "qemu has gone"
        except TimeoutError:
            raise AssertionError((self._folder / "console").read_text(errors="replace")[-3000:]) from None
        return self

    def run(self, command, *, code=0, user=None, login=False):
        """All that it prints. With `login`, the user logs in for it, through PAM and logind, and then out."""
        if user:
            way_in = f"runuser --login {user} -c" if login else f"cd /home/{user} && runuser -u {user} -- sh -c"
            command = f"{way_in} {shlex.quote(command)}"
        print(json.dumps([command, PATIENCE_S]), file=self._shell, flush=True)
        got, output = json.loads(self._shell.readline())
        assert code in (None, got), f"exit code {got} from {command}\n{output}\n{self._journal()}"
        return output.strip()

    def until(self, condition):
        """Waits for a shell command to succeed, and returns what it then prints."""
        return self.run(f'until said=$({condition}) 2>/dev/null; do sleep 1; done 2>/dev/null; echo "$said"')

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent} && printf %s {shlex.quote(text)} >{path}")

    def reboot(self):
        self.run("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self.await_boot()

    def submit(self, command, options="", user="ann"):
        return self.run(f"treadle submit {options} -- sh -c {shlex.quote(command)} 2>/dev/null", user=user)

    def task(self, command, options="", *, code=0, user="ann"):
        """What `treadle run` prints."""
        return self.run(f"treadle run {options} -- sh -c {shlex.quote(command)}", code=code, user=user)

    def _journal(self):
        print(json.dumps(["journalctl -n 30 -o cat -u 'treadle-*'", 60]), file=self._shell, flush=True)
        return json.loads(self._shell.readline())[1]
