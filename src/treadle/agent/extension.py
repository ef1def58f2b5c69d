"""How a part that the agent knows nothing of, such as YARN's node side, takes part in launches."""

from typing import Protocol

from treadle.protocol.agent import Launch


class Extension(Protocol):
    async def receive(self, body: bytes) -> bytes:
        """Takes an `ExtensionMessage`'s body, and may answer with one. The link's later messages wait for it."""

    def prepare(self, launch: Launch) -> Launch:
        """Completes a launch that names this extension. TreadleError or OSError keeps the container from starting."""
