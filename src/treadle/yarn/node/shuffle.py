"""Serves the output of maps to the reducers of their job."""

import asyncio
import base64
import hmac
import os
import re
import stat
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from aiohttp import web

from treadle.yarn.node.folders import NodeFolders
from treadle.yarn.wire.writable import count, counted

VERSION = {"name": "mapreduce", "version": "1.0.0"}
_INDEX_ENTRY = struct.Struct(">QQQ")


class _Part(NamedTuple):
    header: bytes
    file: tuple[Path, Path]  # and the folder that it must be in
    offset: int
    length: int


class ShuffleHandler:
    """Answers reducers' HTTP requests, as MapReduce's class of this name does."""

    def __init__(self, folders: NodeFolders) -> None:
        self._folders = folders

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        job = re.fullmatch(r"job(_\d+_\d+)", request.query.get("job", ""))
        reducer, maps = request.query.get("reduce", ""), request.query.get("map", "").split(",")
        well_formed = re.fullmatch("[0-9]{1,9}", reducer) and all(re.fullmatch(r"attempt_\w+", each) for each in maps)
        if (
            not (job and well_formed and request.transport)
            or {key: request.headers.get(key) for key in VERSION} != VERSION
        ):
            return web.Response(status=400, text="this is not a request of MapReduce's shuffle")
        application, transport = f"application{job[1]}", request.transport
        folders = self._folders.of_application(application)
        try:
            secret = (self._folders.secrets / application).read_bytes()
        except OSError:
            secret = b""
        signature = _signed(secret, f"{transport.get_extra_info('sockname')[1]}{request.raw_path}")
        if not secret or not hmac.compare_digest(signature.encode(), _bytes(request.headers.get("UrlHash", ""))):
            return web.Response(status=401, text="this request is not signed with its job's secret")
        try:
            parts = await asyncio.to_thread(lambda: [_part(folders, each, int(reducer)) for each in maps])
        except (OSError, struct.error):
            return web.Response(status=404, text="this node does not have all of that output", headers=VERSION)

        response = web.StreamResponse(headers={**VERSION, "ReplyHash": _signed(secret, signature)})
        response.content_length = sum(len(part.header) + part.length for part in parts)
        try:
            await response.prepare(request)
            for part in parts:
                await response.write(part.header)
                with _open(*part.file) as file:
                    if part.length:
                        await asyncio.get_running_loop().sendfile(transport, file, part.offset, part.length)
        except OSError:
            transport.abort()
        return response


def _part(folders: list[Path], attempt: str, reducer: int) -> _Part:
    with _open(*_find(folders, f"output/{attempt}/file.out.index")) as index:
        index.seek(reducer * _INDEX_ENTRY.size)
        offset, raw_length, length = _INDEX_ENTRY.unpack(index.read(_INDEX_ENTRY.size))
    with _open(*(file := _find(folders, f"output/{attempt}/file.out"))) as output:
        if offset + length > os.fstat(output.fileno()).st_size:
            raise OSError("the index does not fit the output")
    return _Part(counted(attempt) + count(length) + count(raw_length) + count(reducer), file, offset, length)


def _find(folders: list[Path], name: str) -> tuple[Path, Path]:
    """A task puts each file on any of the disks."""
    for folder in folders:
        if os.path.lexists(folder / name):
            return folder / name, folder
    raise FileNotFoundError(name)


def _open(path: Path, application: Path) -> BinaryIO:
    """The agent may be root, and the folder is a user's, whose links must not lead it to anyone else's files."""
    handle = os.open(path, os.O_PATH)
    try:
        found, opened = os.fstat(handle), Path(f"/proc/self/fd/{handle}")
        inside = opened.readlink().is_relative_to(application.resolve())
        if not stat.S_ISREG(found.st_mode) or found.st_uid != application.stat().st_uid or not inside:
            raise PermissionError(path)
        return opened.open("rb")
    finally:
        os.close(handle)


def _signed(secret: bytes, text: str) -> str:
    return base64.b64encode(hmac.digest(secret, _bytes(text), "sha1")).decode()


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
