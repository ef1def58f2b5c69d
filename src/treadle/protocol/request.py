"""What all requests share. Each is posted as JSON to its own path, and names the type of its reply."""

import re
from typing import Any, ClassVar, Generic, TypeVar, get_args

from msgspec import Struct

LARGEST_REQUEST_BYTES = 8 * 2**20
POLL_MS = 5000  # a request that waits is answered, and a stream gets a line, at least this often

Reply = TypeVar("Reply")


class Request(Struct, Generic[Reply], frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    repeatable: ClassVar[bool] = True  # whether it may be sent again when its reply was lost

    @classmethod
    def action(cls) -> str:
        return re.sub("(?<=.)([A-Z])", r"-\1", cls.__name__).lower()

    @classmethod
    def path(cls) -> str:
        return f"/v1/{cls.action()}"

    @classmethod
    def reply_type(cls) -> Any:
        return get_args(vars(cls)["__orig_bases__"][0])[0]
