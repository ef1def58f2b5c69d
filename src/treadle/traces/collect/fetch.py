"""Requests to a ResourceManager's REST port, made directly or by a command of the user's."""

import re
import shlex
import subprocess
from http.client import HTTPException
from tempfile import TemporaryFile
from typing import TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec

from treadle.model.errors import InputError, TreadleError

API = "/ws/v1/cluster"
TIMEOUT_S = 120
MAX_REPLY_BYTES = 1 << 29
# With -L alone, curl would not sign in again where a standby sends it to the active manager.
SIGNED_IN = "curl -sf --location-trusted --negotiate -u :"
T = TypeVar("T")


class FetchError(TreadleError):
    pass


class Fetcher:
    """Fetches a ResourceManager's pages, up to limits of size and time."""

    def __init__(self, url: str, via: str | None = None) -> None:
        """`url` may be that of any page of the manager, as a browser shows it."""
        match = re.fullmatch(r"(https?://)?([\w\[][^\s/@?#]*(?:/[^\s?#]*?)??)(?:/(?:cluster|ws/v1)(?:/\S*)?|/?)", url)
        if not match or ("://" in url and not match[1]):
            raise InputError(f"{url!r} is not a manager's address; write it like http://rm.example.org:8088")
        self.url = (match[1] or "http://") + match[2]
        try:
            self.command = shlex.split(via or "")
        except ValueError as error:
            raise InputError(str(error).lower(), "--via") from None

    def fetch(self, path: str) -> bytes:
        url = self.url + path
        content = self._by_command(url) if self.command else self._directly(url)
        if len(content) > MAX_REPLY_BYTES:
            raise FetchError(f"{url}: the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
        return content

    def get(self, path: str, kind: type[T]) -> T:
        content = self.fetch(path)
        try:
            return msgspec.json.decode(content, type=kind, strict=False)
        except (msgspec.DecodeError, RecursionError):
            start = " ".join(content[:120].decode(errors="replace").split())
            raise FetchError(
                f"{self.url}{path}: this is not a ResourceManager's reply: {start or 'it is empty'}"
            ) from None

    def _directly(self, url: str) -> bytes:
        try:
            with urlopen(Request(url, headers={"Accept": "application/json"}), timeout=TIMEOUT_S) as reply:
                content: bytes = reply.read(MAX_REPLY_BYTES + 1)
                return content
        except HTTPError as error:
            hint = f"; to sign in, add --via '{SIGNED_IN}'" if error.code in (401, 403) else ""
            raise FetchError(f"{url}: {error.code} {error.reason}{hint}") from None
        except (OSError, HTTPException, ValueError) as error:
            raise FetchError(f"{url}: {getattr(error, 'reason', error)}") from None

    def _by_command(self, url: str) -> bytes:
        """The address takes the place of {}, or else comes last. No shell sees it."""
        words = [url if word == "{}" else word for word in self.command] + [url] * ("{}" not in self.command)
        with TemporaryFile() as output:
            try:
                ended = subprocess.run(
                    words, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, timeout=TIMEOUT_S
                )
            except subprocess.TimeoutExpired:
                raise FetchError(f"{url}: {words[0]} took more than {TIMEOUT_S} s") from None
            except OSError as error:
                raise InputError(f"{words[0]}: {error.strerror}", "--via") from None
            if ended.returncode:
                last = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise FetchError(f"{url}: {words[0]} exited with {ended.returncode}" + (last and f": {last}"))
            output.seek(0)
            return output.read(MAX_REPLY_BYTES + 1)
