"""The Python client. It finds the manager, and starts a private one where there is no cluster."""

from typing import TYPE_CHECKING

__all__ = ["Client"]

if TYPE_CHECKING:
    from treadle.client.client import Client
else:

    def __getattr__(name):
        """`Client` is imported on first use, so that a command that needs only a connection starts quickly."""
        if name != "Client":
            raise AttributeError(f"module 'treadle.client' has no attribute {name!r}")
        from treadle.client.client import Client

        return Client
