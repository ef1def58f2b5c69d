"""The Python client. It finds the manager, and starts a private one where there is no cluster."""

from treadle.client.client import Client

__all__ = ["Client"]
