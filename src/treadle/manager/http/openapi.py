"""The OpenAPI description, made from the types of the requests."""

from functools import cache
from typing import Any

import msgspec

from treadle import __version__
from treadle.manager.operations import OPERATIONS


class Error(msgspec.Struct):
    """What went wrong, in one sentence for the user."""

    error: str


@cache
def description() -> dict[str, Any]:
    kinds = list(OPERATIONS)
    types = [Error, *kinds, *(kind.reply_type() for kind in kinds)]
    (error, *schemas), components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    paths = {}
    for kind, request, reply in zip(kinds, schemas, schemas[len(kinds) :], strict=False):
        operation = OPERATIONS[kind]
        media_type = "application/x-ndjson" if operation.streams else "application/json"
        paths[kind.path()] = {
            "post": {
                "operationId": kind.action(),
                "summary": kind.__doc__,
                "tags": [operation.who],
                "requestBody": {"content": {"application/json": {"schema": request}}},
                "responses": {
                    "200": {"description": "Done.", "content": {media_type: {"schema": reply}}},
                    "default": {"description": "Not done.", "content": {"application/json": {"schema": error}}},
                },
            }
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Treadle", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
    }
