"""Deletes folders that a task has filled."""

import logging
import os
import subprocess

from treadle.agent.children import tool

log = logging.getLogger("treadle.agent")


def remove_tree(path: str | os.PathLike[str]) -> None:
    """Blocks, and never raises. Unlike `shutil.rmtree`, it takes any depth. It follows no link and enters no mount."""
    if not os.path.lexists(path):
        return
    remove = ("rm", "-rf", "--one-file-system", "--", path)
    problem = _run(*remove)
    if problem and os.geteuid() and not os.path.islink(path):  # folders without write permission, as in Go's cache
        _run("chmod", "-R", "u+rwX", "--", path)
        problem = _run(*remove)
    if problem:
        log.warning("could not delete all of %s: %s", path, problem)


def _run(name: str, *words: str | os.PathLike[str]) -> str:
    try:
        code = subprocess.call([tool(name), *words], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    except OSError as error:
        return str(error)
    return f"{name} exited with code {code}" if code else ""
