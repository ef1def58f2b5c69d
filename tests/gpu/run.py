"""`make test-gpu` and `make gpu-wheels`: runs check.py from this checkout, with nothing but Python and no network."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
WHEELS = CHECKOUT / ".gpu-wheels"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def requirements():
    import tomllib

    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]


def download(machine):
    """For every Python that the other machine may have, and with pip itself, which it may lack."""
    shutil.rmtree(WHEELS, ignore_errors=True)
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_26", "_2_28")]
    for python in PYTHONS:
        options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", f"--dest={WHEELS}", *platforms]
        if subprocess.call([sys.executable, "-m", "pip", "download", *options, "pip", *requirements()]):
            shutil.rmtree(WHEELS, ignore_errors=True)
            sys.exit(f"could not fetch the wheels for Python {python} on {machine}")
    print(f"{WHEELS}: {sum(path.stat().st_size for path in WHEELS.iterdir()) >> 20} MiB. Copy it with the checkout.")


def check():
    if not shutil.which("nvidia-smi"):
        sys.exit("test-gpu needs an NVIDIA card, and this machine has no nvidia-smi")
    if not (pip := max(WHEELS.glob("pip-*.whl"), default=None)):
        sys.exit(f"{WHEELS} is missing: run `make gpu-wheels` on a machine with a network, and copy it here")
    with tempfile.TemporaryDirectory(prefix="treadle-gpu-") as packages:
        options = ["--quiet", "--no-index", "--no-warn-conflicts", f"--find-links={WHEELS}", f"--target={packages}"]
        env = os.environ | {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        if subprocess.call([sys.executable, pip / "pip", "install", *options, *requirements()], env=env):
            sys.exit(f"{WHEELS} does not suit this machine or this checkout; run `make gpu-wheels` again")
        env["PYTHONPATH"] = f"{CHECKOUT / 'src'}:{packages}"
        sys.exit(subprocess.call([sys.executable, HERE / "check.py"], env=env))


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Treadle needs Python 3.11 or later; name one with PYTHON=")
    download(sys.argv[2]) if sys.argv[1:2] == ["download"] else check()
