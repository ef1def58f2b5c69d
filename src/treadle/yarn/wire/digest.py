"""The server's half of DIGEST-MD5 (RFC 2831), by which a client shows that it knows its token's password."""

import base64
import binascii
import hashlib
import hmac
import re
import secrets
from collections.abc import Callable

from treadle.yarn.wire.errors import INVALID_TOKEN, YarnError

REALM = "default"
LONGEST_RESPONSE_BYTES = 4096


class Digest:
    def __init__(self) -> None:
        self._nonce = secrets.token_urlsafe(24).encode()
        self.challenge = b'realm="%b",nonce="%b",qop="auth",charset=utf-8,algorithm=md5-sess' % (
            REALM.encode(),
            self._nonce,
        )

    def check(self, response: bytes, password_of: Callable[[bytes], bytes]) -> tuple[bytes, bytes]:
        """The identifier of the token that the client holds, and our own proof."""
        pairs = re.findall(rb'(?:^|,)([\w-]+)=(?:"([^"]*)"|([^,]*))', response[:LONGEST_RESPONSE_BYTES])
        said = {name.decode(): quoted or bare for name, quoted, bare in pairs}
        try:
            identifier = base64.b64decode(said["username"])
            password = base64.b64encode(password_of(identifier))
            secret = hashlib.md5(b":".join([said["username"], REALM.encode(), password])).digest()
            key = _hash(secret, self._nonce, said["cnonce"])
            expected, proof = (
                _hash(key, self._nonce, said["nc"], said["cnonce"], b"auth", _hash(method, said["digest-uri"]))
                for method in (b"AUTHENTICATE", b"")
            )
            if hmac.compare_digest(expected, said["response"]):
                return identifier, b"rspauth=" + proof
        except (KeyError, binascii.Error):
            pass
        raise YarnError(INVALID_TOKEN, "this cluster did not issue that token")


def _hash(*parts: bytes) -> bytes:
    return hashlib.md5(b":".join(parts)).hexdigest().encode()
