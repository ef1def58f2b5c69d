"""Brings a container's files to its folder, by way of its user's cache. It runs as that user, so it stands alone.

A cache entry stays while an application that has used it lives. Of the others, those longest unused go first.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

_TARS = (".tar", ".tar.gz", ".tgz")
_ZIPS = (".jar", ".zip")


def main() -> None:
    plan = json.load(sys.stdin)
    cache, application = Path(plan["cache"]), Path(plan["application"])
    grown = False
    with _locked(cache, fcntl.LOCK_SH):
        for file in plan["files"]:
            try:
                grown |= _bring(file, cache, application)
            except ImportError:
                sys.exit(f"treadle: for {file['url']}, this node's {sys.executable} needs: pip install 'treadle[yarn]'")
            except Exception as error:  # of the file system, an archive or HDFS
                sys.exit(f"treadle: cannot localize {file['url']}: {error}")
    if grown:
        with suppress(BlockingIOError), _locked(cache, fcntl.LOCK_EX | fcntl.LOCK_NB):
            _trim(cache, plan["cache_mib"] * 2**20)


def cached_path(file: dict[str, Any], cache: Path) -> Path:
    key = json.dumps([file[part] for part in ("url", "modified_ms", "type", "pattern")])
    return cache / hashlib.sha256(key.encode()).hexdigest()[:32] / "content" / PurePosixPath(file["url"]).name


def _bring(file: dict[str, Any], cache: Path, application: Path) -> bool:
    """Returns whether the cache lacked it."""
    content = cached_path(file, cache)
    entry = content.parent.parent
    (entry / "users").mkdir(parents=True, exist_ok=True)
    with _locked(entry, fcntl.LOCK_EX):
        if lacking := not (entry / "bytes").exists():
            _remove(content.parent)
            content.parent.mkdir()
            _fetch(file, content)
            (entry / "bytes").write_text(str(_finish(content.parent)))
        with suppress(FileExistsError):
            (entry / "users" / application.name).symlink_to(application)
        os.utime(entry)
    link = Path(file["link"])
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(content)
    return lacking


def _fetch(file: dict[str, Any], content: Path) -> None:
    url = urlsplit(file["url"])
    path = file["url"].partition("://")[2].removeprefix(url.netloc)  # not escaped, so it may hold ? and #
    packed = file["type"] != "FILE" and content.name.lower().endswith(_TARS + _ZIPS)
    if url.scheme == "file":
        source = Path(path)
        _check_age(source.stat().st_mtime_ns // 10**6, file)
        if not packed:
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, content)
    else:
        source = content.with_name(f".{content.name}") if packed else content
        _download(f"{url.scheme}://{url.netloc}", path, source, file)
    if packed:
        _unpack(source, content, file["pattern"] or ".*" if file["type"] == "PATTERN" else None)
        if url.scheme != "file":
            source.unlink()


def _download(server: str, path: str, target: Path, file: dict[str, Any]) -> None:
    from hdfs_native import Client

    hdfs = Client(server)
    status = hdfs.get_file_info(path)
    _check_age(status.modification_time, file)
    for each in hdfs.list_status(path, recursive=True) if status.isdir else [status]:
        if not each.isdir:
            copy = target / PurePosixPath(each.path).relative_to(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with hdfs.read(each.path) as reader, copy.open("wb") as writer:
                writer.writelines(reader.read_range_stream(0, each.length))


def _check_age(modified_ms: int, file: dict[str, Any]) -> None:
    if modified_ms != file["modified_ms"]:
        raise ValueError(
            f"it has changed since it was submitted (modified at {modified_ms}, not {file['modified_ms']})"
        )


def _unpack(archive: Path, folder: Path, pattern: str | None) -> None:
    """With a pattern, a jar gives up only the members that match, and is itself kept beside them."""
    folder.mkdir()
    if folder.name.lower().endswith(_TARS):
        with tarfile.open(archive) as tar:
            tar.extraction_filter = lambda member, _: member  # Debian 12's Python has no filters, so we check
            for member in tar:
                # A symbolic link may point anywhere, as in a virtualenv, so long as nothing is written through it.
                _check_inside(folder, member.name, member.linkname if member.islnk() else "")
                if not member.isdev():
                    tar.extract(member, folder, set_attrs=False)
        return
    if not folder.name.lower().endswith(".jar"):
        pattern = None
    with zipfile.ZipFile(archive) as members:
        _check_inside(folder, *members.namelist())
        members.extractall(folder, [name for name in members.namelist() if not pattern or re.fullmatch(pattern, name)])
    if pattern:
        shutil.copyfile(archive, folder / folder.name)


def _check_inside(folder: Path, *names: str) -> None:
    for name in names:
        if ".." in name.split("/") or not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"its member {name} would lie outside its folder")


def _finish(folder: Path) -> int:
    """Makes every file executable and read-only, as YARN does, and returns their size in bytes."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    for path in files:
        path.chmod(0o500)
    return sum(path.stat().st_size for path in files)


def _remove(folder: Path) -> None:
    """Unlike `shutil.rmtree`, this takes any depth."""
    subprocess.call([shutil.which("rm", path=os.defpath) or "rm", "-rf", "--", folder], stderr=subprocess.DEVNULL)


def _trim(cache: Path, most_bytes: int) -> None:
    entries = sorted(cache.iterdir(), key=lambda entry: entry.stat().st_mtime)
    sizes = {entry: int((entry / "bytes").read_text() or 0) for entry in entries if (entry / "bytes").exists()}
    total = sum(sizes.values())
    for entry in entries:
        for user in (entry / "users").glob("*"):
            if not user.exists():
                user.unlink()
        if (total > most_bytes or entry not in sizes) and not any((entry / "users").glob("*")):
            (entry / "bytes").unlink(missing_ok=True)
            _remove(entry)
            total -= sizes.get(entry, 0)


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    main()
