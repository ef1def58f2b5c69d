"""From a request to its page."""

from http import HTTPStatus

import msgspec
from aiohttp import web
from yarl import URL

from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.model.errors import InputError
from treadle.protocol.errors import Forbidden, NotFound, status_of
from treadle.web.pages import BY_ADDRESS, Query, Visit
from treadle.web.shell import PAGES, PARTS, PRIVATE_HEADERS
from treadle.web.wording import TEMPLATES


async def render(manager: Manager, caller: Caller, http: web.Request, banner: str) -> web.Response:
    assert http.match_info.route.resource
    address = http.match_info.route.resource.canonical.removeprefix(PAGES)
    page = BY_ADDRESS[address]
    given = {name: text for name, text in http.query.items() if text}
    here = URL.build(path=http.path.removeprefix(PAGES), query=given).without_query_params("first_look")
    try:
        query = _read_query(given | http.match_info)
        name, status, context = page.__name__, HTTPStatus.OK, await page(Visit(manager, caller, query))
        context["query"] = query
    except (InputError, NotFound, Forbidden) as error:
        if address in PARTS:
            raise
        name, status, context = "refusal", status_of(error), {"cause": str(error)}
    template = TEMPLATES.get_template(f"{name}.html")
    html = template.render(context, caller=caller, banner=banner, here=here, now_ms=manager.now_ms())
    return web.Response(text=html, status=status, content_type="text/html", headers=PRIVATE_HEADERS)


def _read_query(given: dict[str, str]) -> Query:
    try:
        return msgspec.convert(given, Query, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"this address cannot be read: {error}") from None
