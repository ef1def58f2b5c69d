"""Applications and labels, as the REST API takes them."""

import base64
from typing import Annotated, Generic, Literal, TypeVar
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct, field

from treadle.model.errors import InputError
from treadle.yarn.wire.credentials import read_token, write_credentials
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.proto import One
from treadle.yarn.wire.submission import (
    ANYWHERE,
    ApplicationSubmissionContext,
    ContainerLaunchContext,
    FileType,
    LocalResource,
    Resource,
    ResourceInformation,
    ResourceRequest,
    Url,
)
from treadle.yarn.wire.writable import WritableReader

Value = TypeVar("Value")
Long = Annotated[int, Meta(ge=-(2**53), le=2**53)]


class _Entry(Struct, Generic[Value]):
    key: str
    value: Value


class _Map(Struct, Generic[Value]):
    entry: list[_Entry[Value]] = []

    def items(self) -> list[tuple[str, Value]]:
        return [(each.key, each.value) for each in self.entry]


class _File(Struct):
    resource: str
    timestamp: Long
    type: Literal["ARCHIVE", "FILE", "PATTERN"] = "FILE"
    pattern: str = ""


class _Credentials(Struct):
    tokens: _Map[str] = field(default_factory=_Map)
    secrets: _Map[str] = field(default_factory=_Map)


class _Container(Struct, rename="kebab"):
    commands: dict[Literal["command"], str | list[str]] = {}
    environment: _Map[str] = field(default_factory=_Map)
    local_resources: _Map[_File] = field(default_factory=_Map)
    service_data: _Map[str] = field(default_factory=_Map)
    credentials: _Credentials = field(default_factory=_Credentials)


class _Amount(Struct):
    name: str
    value: Long
    units: str = ""


class _Amounts(Struct, rename="camel"):
    resource_information: list[_Amount] = []


class _Size(Struct, rename="camel"):
    memory: Long = 0
    v_cores: Long = 0
    resource_informations: _Amounts = field(default_factory=_Amounts)


class LabelForm(Struct):
    name: str
    exclusivity: bool = True


class SubmissionForm(Struct, rename="kebab"):
    """The body of POST /ws/v1/cluster/apps."""

    application_id: str
    application_name: str = "N/A"
    application_type: str = "YARN"
    queue: str = "default"
    priority: Long = 0
    max_app_attempts: Long = 0
    unmanaged: bool = field(default=False, name="unmanaged-AM")
    resource: _Size | None = None
    am_container_spec: _Container = field(default_factory=_Container)
    application_tags: dict[Literal["tag"], str | list[str]] = {}
    app_node_label_expression: str = ""
    am_container_node_label_expression: str = ""
    keep_containers_across_application_attempts: bool = False
    attempt_failures_validity_interval: Long = -1
    reservation_id: str | None = None

    def submission(self) -> ApplicationSubmissionContext:
        size = None
        if given := self.resource:
            amounts = given.resource_informations.resource_information
            size = Resource(
                given.memory,
                given.v_cores,
                [ResourceInformation(each.name, each.value, each.units) for each in amounts],
            )
        label = self.am_container_node_label_expression
        return ApplicationSubmissionContext(
            ApplicationId.parse(self.application_id),
            _context(self.am_container_spec),
            *(self.application_name, self.queue, One(self.priority), self.unmanaged, self.max_app_attempts, size),
            *(self.application_type, _listed(self.application_tags.get("tag", []))),
            self.app_node_label_expression,
            [ResourceRequest(One(0), ANYWHERE, size, 1, label=label)] if size else [],
            keeps_containers=self.keep_containers_across_application_attempts,
            failure_window_ms=self.attempt_failures_validity_interval,
            reservation=self.reservation_id.encode() if self.reservation_id else None,
        )


def _context(container: _Container) -> ContainerLaunchContext:
    try:
        tokens = {
            alias: read_token(WritableReader(_decoded(text))) for alias, text in container.credentials.tokens.items()
        }
        secrets = {alias: _decoded(text) for alias, text in container.credentials.secrets.items()}
        services = {name: _decoded(text) for name, text in container.service_data.items()}
        files = {link: _file(file) for link, file in container.local_resources.items()}
    except ValueError as error:
        raise InputError(str(error), place="am-container-spec") from None
    env, command = dict(container.environment.items()), _listed(container.commands.get("command", []))
    return ContainerLaunchContext(files, write_credentials(tokens, secrets), services, env, command)


def _file(file: _File) -> LocalResource:
    url = urlsplit(file.resource)
    where = Url(url.scheme or "file", url.hostname or "", url.port or -1, unquote(url.path))
    return LocalResource(where, file.timestamp, FileType[file.type], file.pattern)


def _decoded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def _listed(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts
