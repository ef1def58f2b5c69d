"""The HTTP API, which translates requests into operations."""

from treadle.manager.http.api import Api

__all__ = ["Api"]
