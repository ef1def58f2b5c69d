"""Tokens. A password is a signature of its identifier, so nothing is kept of those that were issued."""

import hmac

from treadle.yarn.wire.containers import ContainerIdentifier, MasterIdentifier
from treadle.yarn.wire.credentials import Token
from treadle.yarn.wire.errors import INVALID_TOKEN, YarnError
from treadle.yarn.wire.ids import AttemptId, NodeId
from treadle.yarn.wire.proto import decode, encode


class Tokens:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def password_of(self, identifier: bytes) -> bytes:
        """Of a token that a connection can be opened with."""
        return self._signed(b"master", identifier)

    def for_master(self, attempt: AttemptId) -> Token:
        identifier = encode(MasterIdentifier(attempt))
        return Token(identifier, self.password_of(identifier), "YARN_AM_RM_TOKEN", "")

    def for_node(self, attempt: AttemptId, node: NodeId, user: str) -> Token:
        identifier = encode(MasterIdentifier(attempt, node, user))
        return Token(identifier, self.password_of(identifier), "NMToken", str(node))

    def for_container(self, container: ContainerIdentifier) -> Token:
        identifier = encode(container)
        return Token(identifier, self._signed(b"container", identifier), "ContainerToken", container.node)

    def container_of(self, token: Token) -> ContainerIdentifier:
        if not hmac.compare_digest(token.password, self._signed(b"container", token.identifier)):
            raise YarnError(INVALID_TOKEN, "this cluster did not issue that container's token")
        return decode(ContainerIdentifier, token.identifier)

    def _signed(self, purpose: bytes, identifier: bytes) -> bytes:
        return hmac.digest(self._key, purpose + b":" + identifier, "sha256")
