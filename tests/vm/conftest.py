"""These tests take many minutes, so only `make test-vm` collects them."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.vm import image
from tests.vm.machine import VirtualMachine

collect_ignore_glob = [] if os.environ.get("TREADLE_TEST_VM") else ["test_*.py"]


@pytest.fixture(scope="session")
def disk():
    missing = [tool for tool in ("qemu-system-x86_64", "mmdebstrap", "mke2fs") if not shutil.which(tool)]
    assert not missing and os.geteuid() == 0, "needs root, and Debian's qemu-system-x86, mmdebstrap and e2fsprogs"
    image.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=image.CACHE) as folder:
        image.build(Path(folder))
        yield Path(folder)


@pytest.fixture(scope="module")
def vm(disk):
    """Freshly booted for each file, with Treadle installed and nothing of it running."""
    with VirtualMachine(disk) as machine:
        yield machine.await_boot()
