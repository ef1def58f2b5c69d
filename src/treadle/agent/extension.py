"""How a part that the agent knows nothing of, such as YARN's node side, takes part in launches."""

from typing import Protocol

from treadle.protocol.agent import Launch


class Extension(Protocol):
    async def hear(self, body: bytes) -> bytes:
        """Takes an `Aside`, and may answer with one. The link's later messages wait for it."""

    def prepare(self, launch: Launch) -> Launch:
        """Completes a launch that has an `aside`. TreadleError or OSError keeps the container from starting."""
