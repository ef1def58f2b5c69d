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
    async def send(file: Path, http: web.Request) -> web.FileResponse:
        return web.FileResponse(file, headers=HEADERS)

    files = [web.get(f"/static/{file.name}", partial(send, file)) for file in STATIC.iterdir()]
    return files + [web.get(address, partial(send, STATIC / "shell.html")) for address in ADDRESSES]
