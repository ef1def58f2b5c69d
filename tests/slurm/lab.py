"""What the real Slurm and its Treadle twin have in common: three nodes, a network of their own, and a way in."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.live.rig import PATIENCE_S


class Node(NamedTuple):
    name: str
    address: str
    gpu_type: str
    features: tuple[str, ...]


NODES = (
    Node("n1", "127.0.0.11", "a100", ("fast", "ib")),
    Node("n2", "127.0.0.12", "a100", ("ib",)),
    Node("n3", "127.0.0.13", "v100", ("old",)),
)
CPUS, MEMORY_MIB, GPUS = 8, 16384, 4  # of each node
DEFAULT_MIB_PER_CPU = 512
# The partition `main` has every node and is the default; `short` has n2 and n3, for ten minutes at most.


class Lab(ExitStack):
    """A cluster that runs while it is entered, and leaves nothing. Commands are typed on the host `login`, in `work`.

    It needs root. Files are shared with this machine; the network, host names and /etc/hosts are its own.
    """

    work: Path
    env: dict[str, str]

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(super().__enter__())
            self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="lab-")))
            self.folder.chmod(0o755)
            self.prefix = self._namespaces()
            self.start()
            on_failure.pop_all()
        return self

    def start(self):
        raise NotImplementedError

    def popen(self, command, *, cwd=None, env=None, **options):
        """`command` is a line for bash, or a list of words. `env` adds variables."""
        words = ["bash", "-c", command] if isinstance(command, str) else list(map(str, command))
        cwd = cwd or self.work
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        env = self.env | {"PWD": str(cwd)} | (env or {})
        return subprocess.Popen([*self.prefix, f"--wd={cwd}", *words], env=env, text=True, **options)

    def run(self, command, *, input=None, timeout_s=PATIENCE_S, **options):
        """Runs a command to its end. If it takes too long, it is killed with all that it started."""
        options |= {"stdin": subprocess.PIPE} if input is not None else {}
        with self.popen(command, start_new_session=True, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout_s)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def out(self, command, **options):
        """The output of a command that must succeed."""
        result = self.run(command, **options)
        assert result.returncode == 0, f"{command}: exit code {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def _namespaces(self):
        hosts = self.folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n127.0.0.10 login\n" + "".join(f"{n.address} {n.name}\n" for n in NODES))
        # Names resolve only where an address other than 127.0.0.1 is up.
        setup = "ip link set lo up; ip address add 127.0.0.10/8 dev lo; hostname login; mount --bind $0 /etc/hosts"
        setup += "; mount --bind /dev/null /etc/resolv.conf"  # so that no name server outside is asked
        # Dask and Ray learn their own address from the route to this one, which here is the login host itself.
        setup += "; ip route add local 8.8.8.8 dev lo src 127.0.0.10"
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", f"{setup}; echo; exec cat", hosts]
        holder = self.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, start_new_session=True))
        assert holder.stdout.readline(), "no namespaces could be made"
        return ("nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount")


def on_host(name):
    """The words that run a command under another host name."""
    return ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name)


def outside_any_job(env):
    return {name: value for name, value in env.items() if not name.startswith(("SLURM", "SBATCH_", "CUDA_"))}


def main(lab):
    """Runs the command line's words, or a shell, on `login` in the current folder. One word is a line for bash."""
    words = sys.argv[1:] or ["bash", "--norc"]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with lab:
        process = lab.popen(
            words[0] if len(words) == 1 else words, cwd=Path.cwd(), stdin=None, stdout=None, stderr=None
        )
        lab.callback(process.kill)
        sys.exit(process.wait())
