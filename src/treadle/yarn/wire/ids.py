"""The names of applications, attempts, containers and nodes, as messages and as text."""

import re
from typing import Annotated as At

from treadle.model.errors import InputError
from treadle.yarn.wire.proto import Proto


class ApplicationId(Proto):
    number: At[int, 1]
    cluster: At[int, 2]

    def __str__(self) -> str:
        return f"application_{self.cluster}_{self.number:04}"

    @classmethod
    def parse(cls, text: str) -> "ApplicationId":
        cluster, number = _numbers(text, "application", 2)
        return cls(number, cluster)


class AttemptId(Proto):
    application: At[ApplicationId, 1]
    number: At[int, 2]  # from 1

    def __str__(self) -> str:
        return f"appattempt_{self.application.cluster}_{self.application.number:04}_{self.number:06}"

    @classmethod
    def parse(cls, text: str) -> "AttemptId":
        cluster, application, number = _numbers(text, "appattempt", 3)
        return cls(ApplicationId(application, cluster), number)


class ContainerId(Proto):
    attempt: At[AttemptId, 2]
    number: At[int, 3]  # the master's is 1

    def __str__(self) -> str:
        application = self.attempt.application
        return f"container_{application.cluster}_{application.number:04}_{self.attempt.number:02}_{self.number:06}"

    @classmethod
    def parse(cls, text: str) -> "ContainerId":
        cluster, application, attempt, number = _numbers(text, "container", 4)
        return cls(AttemptId(ApplicationId(application, cluster), attempt), number)


class NodeId(Proto):
    host: At[str, 1]
    port: At[int, 2]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _numbers(text: str, prefix: str, count: int) -> list[int]:
    if not re.fullmatch(rf"{prefix}(_[0-9]{{1,18}}){{{count}}}", text):
        raise InputError(f"{text} is not an id; one is {prefix} and {count} numbers, joined by _")
    return [int(part) for part in text.split("_")[1:]]
