"""What anyone may fetch: the shell, its script and its style. None of them says anything of the cluster."""

from functools import partial
from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).with_name("static")
ADDRESSES = ("/", "/jobs", "/jobs/{job}", "/queues", "/usage", "/nodes", "/nodes/{node}", "/what-if", "/notifications")
PARTS = ("/jobs/{job}/why", "/what-if/report")  # of pages; they take a while, so they are fetched on demand
PAGES = "/pages"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
PRIVATE_HEADERS = HEADERS | {"Cache-Control": "no-store"}


def shell_routes() -> list[web.RouteDef]:
    files = [web.get(f"/static/{file.name}", partial(_send, file)) for file in STATIC.iterdir()]
    return files + [web.get(address, send_shell) for address in ADDRESSES]


def is_browsing(http: web.Request) -> bool:
    """Whether a browser is opening this address, as opposed to a script that fetches it."""
    return http.method == "GET" and "text/html" in http.headers.get("Accept", "")


async def send_shell(http: web.Request) -> web.FileResponse:
    return await _send(STATIC / "shell.html", http)


async def _send(file: Path, http: web.Request) -> web.FileResponse:
    return web.FileResponse(file, headers=HEADERS)
