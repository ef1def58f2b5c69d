"""The HTTP API, which translates requests into operations."""

from treadle.manager.http.api import HttpServer

__all__ = ["HttpServer"]
