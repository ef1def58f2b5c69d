"""Errors that users can cause. Each is printed as one line, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike


class TreadleError(Exception):
    exit_code = 1


class InputError(TreadleError, ValueError):
    """Something that a user wrote cannot be used. `place` is where in the file: a line, a job, a key."""

    exit_code = 2

    def __init__(self, cause: str, file: str | PathLike[str] = "", place: str = "") -> None:
        super().__init__(": ".join(part for part in (str(file), place, cause) if part))
        self.cause = cause
        self.file = str(file)
        self.place = place


class Refused(TreadleError):
    """A well-formed request that the cluster will not carry out."""


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """'; did you mean …?' where a known name is close, else nothing."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {match}?" for match in get_close_matches(name, list(known), n=1))


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Makes an InputError from inside name this source: an option, or the text that was given to one."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, source, error.place) from None
