"""The methods of YARN's protocols, each a function of the gateway, whoever calls, and one message."""

from collections.abc import Callable
from inspect import isawaitable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.wire.errors import NO_SUCH_METHOD, YarnError
from treadle.yarn.wire.proto import decode, encode
from treadle.yarn.wire.rpc import Call

Function = TypeVar("Function", bound=Callable[..., Any])


class _Method(NamedTuple):
    function: Callable[..., Any]
    request: Any
    reply: Any


class Methods:
    """Those that one kind of caller has."""

    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self._methods: dict[str, _Method] = {}

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            hints = get_type_hints(function)
            self._methods |= dict.fromkeys(names, _Method(function, hints["request"], hints["return"]))
            return function

        return register

    async def answer(self, rm: ResourceManager, who: object, call: Call) -> bytes:
        """Only once all that the answer rests on is stored."""
        if call.method not in self._methods:
            raise YarnError(NO_SUCH_METHOD, f"Treadle does not have YARN's {call.method}")
        method = self._methods[call.method]
        reply = method.function(rm, who, decode(method.request, call.body))
        reply = await reply if isawaitable(reply) else reply
        await rm.manager.stored()
        return b"" if reply is None else encode(reply, method.reply)
