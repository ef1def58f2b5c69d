"""The formats. Bytes that are garbled in any way raise Garbled, and nothing else."""

import random
from contextlib import suppress

import pytest

from treadle.yarn.wire.containers import AllocateRequest
from treadle.yarn.wire.credentials import TokenProto, read_credentials, write_credentials
from treadle.yarn.wire.errors import MalformedMessage
from treadle.yarn.wire.ids import ApplicationId, ContainerId
from treadle.yarn.wire.proto import One, Pair, decode, encode
from treadle.yarn.wire.submission import (
    ApplicationSubmissionContext,
    ContainerLaunchContext,
    LocalResource,
    Resource,
    ResourceRequest,
    Url,
)
from treadle.yarn.wire.writable import WritableReader, count, delimited

TOKENS = {"alias": TokenProto(b"i" * 300, b"password", "KIND", "host:1")}
SUBMISSION = ApplicationSubmissionContext(
    ApplicationId(7, 1_798_221_740_913),
    ContainerLaunchContext(
        {"a/b": LocalResource(Url("file", "", -1, "/x"), 5)}, env={"NAME": "é"}, command=["echo", "hi"]
    ),
    priority=One(-1),
    size=Resource(1024, 1),
)
HEARTBEAT = AllocateRequest([ResourceRequest(One(0), "*", Resource(1, 1), 2)], blacklist=Pair(["a"], []), progress=0.5)


def mangled(data, rounds):
    chance = random.Random(len(data))
    for _ in range(rounds):
        copy = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(copy) + 1)
            copy[at : at + chance.choice([0, 1, 1, 1, 20, 1000])] = chance.randbytes(chance.choice([0, 1, 1, 8]))
        yield bytes(copy)


@pytest.mark.parametrize(
    ("number", "spelt"), [(0, "00"), (127, "7f"), (128, "8f80"), (300, "8e012c"), (2**32, "8b0100000000")]
)
def test_hadoops_integers(number, spelt):
    assert count(number).hex() == spelt
    assert WritableReader(bytes.fromhex(spelt)).count() == number


def test_credentials_in_both_versions_and_with_padding():
    assert read_credentials(write_credentials(TOKENS, {"key": b"secret"}) + bytes(9)) == (TOKENS, {"key": b"secret"})
    second = b"HDTS\1" + delimited(encode(One(TOKENS), One[dict[str, TokenProto]]))
    assert read_credentials(second) == (TOKENS, {})


@pytest.mark.parametrize("message", [SUBMISSION, HEARTBEAT])
def test_a_message_comes_back_as_it_was_or_is_called_garbled(message):
    assert decode(type(message), encode(message)) == message
    read = 0
    for data in mangled(encode(message), 3000):
        with suppress(MalformedMessage):
            read += isinstance(decode(type(message), data), type(message))
    assert 0 < read < 3000


def test_mangled_credentials_are_read_or_called_garbled():
    read = 0
    for whole in (
        write_credentials(TOKENS, {}),
        b"HDTS\1" + delimited(encode(One(TOKENS), One[dict[str, TokenProto]])),
    ):
        for data in mangled(whole, 3000):
            with suppress(MalformedMessage):
                read += bool(read_credentials(data))
    assert 0 < read < 6000


def test_ids_read_as_they_print():
    assert str(ContainerId.parse("container_1798221740913_0004_01_000002")) == "container_1798221740913_0004_01_000002"
