"""Chromium, and the commands that give it a link, for tests and benchmarks."""

import shutil
import signal
from contextlib import contextmanager

from tests.live.rig import PATIENCE_S

CHROMIUM = shutil.which("chromium")


def launch_browser(playwright):
    """It can resolve no name, so a page that needed anything from elsewhere would fail."""
    return playwright.chromium.launch(
        executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    )


@contextmanager
def opened(machine, command, *words, said=None, **options):
    """Yields the link that `treadle web` or `treadle demo` prints, and adds the lines before it to `said`."""
    process = machine.popen(command, *words or ["--no-browser"], **options)
    try:
        while "http://" not in (line := process.stdout.readline()):
            assert line, process.stderr.read()
            if said is not None:
                said.append(line)
        yield line.strip()
    finally:
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=PATIENCE_S)[1]
    assert (process.returncode, errors) == (0, "")
