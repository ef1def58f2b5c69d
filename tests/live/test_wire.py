"""The client's HTTP, against responses that a manager or a proxy in front of it may give."""

from io import BufferedReader, BytesIO

import pytest

from treadle.client.wire import BadResponse, HttpResponse

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 8\r\n\r\none\ntwo\n"
CHUNKED = OK + b"Transfer-Encoding: Chunked\r\n\r\n5;note\r\none\nt\r\n3\r\nwo\n\r\n0\r\nTrailer: x\r\n\r\n"


def response(data):
    return HttpResponse(BufferedReader(BytesIO(data)))


@pytest.mark.parametrize(
    ("data", "allows_another"),
    [
        (SIZED, True),
        (CHUNKED, True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED, True),
        (SIZED.replace(OK, OK + b"Connection: close\r\n"), False),
        (SIZED.replace(b"1.1", b"1.0"), False),
        (OK + b"\r\none\ntwo\n", False),
    ],
)
def test_a_body_is_read_however_its_end_is_marked(data, allows_another):
    whole = response(data)
    assert not whole.allows_another
    assert (whole.status, whole.read(), whole.allows_another) == (200, b"one\ntwo\n", allows_another)
    assert list(response(data).lines()) == [b"one", b"two"]


def test_a_response_leaves_the_next_one_unread():
    reader = BufferedReader(BytesIO(CHUNKED + SIZED + CHUNKED))
    assert [HttpResponse(reader).read() for _ in range(3)] == [b"one\ntwo\n"] * 3


@pytest.mark.parametrize("data", [SIZED, CHUNKED])
def test_a_response_that_is_cut_anywhere_is_an_error(data):
    for length in range(len(data)):
        with pytest.raises(BadResponse):
            response(data[:length]).read()


def test_a_stream_that_is_cut_gives_only_its_whole_lines():
    lines = response(CHUNKED.partition(b"o\n\r\n0")[0]).lines()
    assert next(lines) == b"one"
    with pytest.raises(BadResponse):
        next(lines)


@pytest.mark.parametrize(
    "data",
    [
        b"SSH-2.0-OpenSSH\r\n",
        SIZED.replace(b": 8", b": -8"),
        CHUNKED.replace(b"5;", b"4;"),
        CHUNKED.replace(b"5;", b"-5;"),
        SIZED.replace(OK, OK + b"A: b\r\n" * 100),
        SIZED.replace(OK, OK + b"A: " + b"b" * 2**16 + b"\r\n"),
    ],
    ids=range(6),
)
def test_what_is_not_http_is_an_error(data):
    with pytest.raises(BadResponse):
        response(data).read()
