"""Errors as Java's clients know them. A client makes an instance of the class that is named, and acts on that.

An IOException would be retried in silence for a quarter of an hour, so none is ever named.
"""

from treadle.model.errors import TreadleError
from treadle.protocol.errors import Forbidden, TooFast, Unavailable, Unidentified

_YARN = "org.apache.hadoop.yarn.exceptions"
ACCESS_DENIED = "org.apache.hadoop.security.AccessControlException"
INVALID_TOKEN = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
NO_SUCH_METHOD = "org.apache.hadoop.ipc.RpcNoSuchMethodException"
_TRY_AGAIN = "org.apache.hadoop.ipc.RetriableException"


class MalformedMessage(ValueError):
    """Bytes that are not what they should be."""


class YarnError(TreadleError):
    """An error that reaches a Java client as one of Hadoop's exceptions."""

    def __init__(self, name: str, message: str) -> None:
        """`name` is a whole class, or that of one of YARN's without its package and 'Exception'."""
        super().__init__(message)
        self.java_class = name if "." in name else f"{_YARN}.{name}Exception"


def java_class(error: Exception) -> str:
    if isinstance(error, YarnError):
        return error.java_class
    if isinstance(error, Forbidden | Unidentified):
        return ACCESS_DENIED
    return _TRY_AGAIN if isinstance(error, TooFast | Unavailable) else f"{_YARN}.YarnException"
