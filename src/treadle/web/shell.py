"""What anyone may fetch: the shell, its script and its style. Of the cluster, they tell only where its managers are."""

from collections.abc import Sequence
from functools import partial
from html import escape
from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).with_name("static")
ADDRESSES = ("/", "/jobs", "/jobs/{job}", "/queues", "/usage", "/nodes", "/nodes/{node}", "/what-if", "/notifications")
PARTS = ("/jobs/{job}/why", "/what-if/report")  # of pages; they take a while, so they are fetched on demand
PAGES = "/pages"
LEADER = "/leader"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; connect-src 'self'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
PRIVATE_HEADERS = HEADERS | {"Cache-Control": "no-store"}


class Shell:
    """The one document behind every address. All that it may ask of the other `managers` is whether they lead."""

    def __init__(self, managers: Sequence[str] = ()) -> None:
        self._managers = managers if len(managers) > 1 else ()

    def routes(self) -> list[web.RouteDef]:
        files = [web.get(f"/static/{file.name}", partial(_send, file)) for file in STATIC.iterdir()]
        return files + [web.get(address, self.send) for address in ADDRESSES]

    async def send(self, http: web.Request) -> web.Response:
        named = f'data-managers="{escape(" ".join(self._managers))}"'
        html = (STATIC / "shell.html").read_text("utf-8").replace('data-managers=""', named)
        policy = POLICY + "".join(f" https://{address}{LEADER}" for address in self._managers)
        return web.Response(text=html, content_type="text/html", headers=HEADERS | {"Content-Security-Policy": policy})


def is_browsing(http: web.Request) -> bool:
    """Whether a browser is opening this address, as opposed to a script that fetches it."""
    return http.method == "GET" and "text/html" in http.headers.get("Accept", "")


async def _send(file: Path, http: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers=HEADERS)
