"""The errors that cross the wire, each as an HTTP status with a body of {"error": text}."""

from http import HTTPStatus

from treadle.model.errors import InputError, Refused, TreadleError


class Unidentified(Refused):
    """The caller has not proved who they are."""


class Forbidden(Refused):
    pass


class NotFound(Refused):
    pass


class VersionSkew(Refused):
    pass


class TooFast(Refused):
    """Nothing was done. The same request may be sent again in a moment."""


class Unavailable(TreadleError):
    """The manager, its store or a node went out of reach. The request may or may not have been carried out."""


class NotSent(Unavailable):
    """The request reached no manager that is the leader, so nothing was done."""


STATUSES: dict[type[TreadleError], HTTPStatus] = {
    InputError: HTTPStatus.BAD_REQUEST,
    Unidentified: HTTPStatus.UNAUTHORIZED,
    Forbidden: HTTPStatus.FORBIDDEN,
    NotFound: HTTPStatus.NOT_FOUND,
    VersionSkew: HTTPStatus.UPGRADE_REQUIRED,
    TooFast: HTTPStatus.TOO_MANY_REQUESTS,
    Refused: HTTPStatus.CONFLICT,
    NotSent: HTTPStatus.SERVICE_UNAVAILABLE,
    Unavailable: HTTPStatus.BAD_GATEWAY,
    TreadleError: HTTPStatus.INTERNAL_SERVER_ERROR,
}


def status_of(error: TreadleError) -> HTTPStatus:
    return next(status for kind, status in STATUSES.items() if isinstance(error, kind))


def error_for(status: int, text: str) -> TreadleError:
    return next((kind for kind, known in STATUSES.items() if known == status), TreadleError)(text)
