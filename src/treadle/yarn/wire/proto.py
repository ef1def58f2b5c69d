"""Typed structs as protobuf messages. Only numbers and wire types reach the wire, so the fields' names are ours.

A field is `Annotated[type, its number]`. None is not sent; a field that was not received takes its default.
"""

from functools import cache
from itertools import count, starmap
from types import NoneType
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, get_args, get_origin

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Wire
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from msgspec import Struct, structs

from treadle.yarn.wire.errors import MalformedMessage

Key = TypeVar("Key")
Value = TypeVar("Value")
Kind = TypeVar("Kind", bound="Proto")

# Any other scalar is an integer or an enum, and int64 reads all those that we use alike.
_SCALARS = {bool: Wire.TYPE_BOOL, float: Wire.TYPE_FLOAT, str: Wire.TYPE_BYTES, bytes: Wire.TYPE_BYTES}
_pool = descriptor_pool.DescriptorPool()
_serials = count()


class Proto(Struct):
    """A message. Most are named as in Hadoop's .proto files, without the suffix Proto unless that name is taken."""


class One(Proto, Generic[Value]):
    """Any message of which only the first field matters."""

    value: Annotated[Value, 1]


class Pair(Proto, Generic[Key, Value]):
    """Any message of two fields, as a dict's entries are."""

    key: Annotated[Key, 1]
    value: Annotated[Value, 2]


class _Field(NamedTuple):
    name: str
    number: int
    item: Any  # the type of one value
    many: Any  # list, dict or None
    nested: bool
    required: bool


def encode(message: Proto, kind: Any = None) -> bytes:
    """A generic message needs its `kind`, with the parameters."""
    kind = kind or type(message)
    data: bytes = _class(kind)(**_written(kind, message)).SerializeToString()
    return data


def decode(kind: type[Kind], data: bytes) -> Kind:
    try:
        message: Kind = _read(kind, _class(kind).FromString(data))
    except (DecodeError, ValueError) as error:
        raise MalformedMessage(f"cannot read a message: {error}") from None
    return message


def _written(kind: Any, message: Proto) -> dict[str, Any]:
    values = {}
    for field in _fields(kind):
        value = getattr(message, field.name)
        if field.many:
            items = starmap(Pair, value.items()) if field.many is dict else value
            values[field.name] = [_write_item(field, item) for item in items]
        elif value is not None:
            values[field.name] = _write_item(field, value)
    return values


def _write_item(field: _Field, item: Any) -> Any:
    return _written(field.item, item) if field.nested else item.encode(errors="replace") if field.item is str else item


def _read(kind: Any, parsed: Any) -> Any:
    values = {}
    for field in _fields(kind):
        value = getattr(parsed, field.name)
        if field.many:
            items = [_read_item(field, item) for item in value]
            values[field.name] = {pair.key: pair.value for pair in items} if field.many is dict else items
        elif field.required or parsed.HasField(field.name):
            values[field.name] = _read_item(field, value)
    return (get_origin(kind) or kind)(**values)


def _read_item(field: _Field, item: Any) -> Any:
    return _read(field.item, item) if field.nested else item.decode() if field.item is str else field.item(item)


@cache
def _fields(kind: Any) -> list[_Field]:
    fields = []
    for info in structs.fields(kind):
        item, number = get_args(info.type)
        many = get_origin(item) if get_origin(item) in (list, dict) else None
        if many is dict:
            item = Pair[get_args(item)]  # type: ignore[misc]
        elif many or NoneType in get_args(item):
            item = get_args(item)[0]
        fields.append(_Field(info.name, number, item, many, issubclass(get_origin(item) or item, Proto), info.required))
    return fields


@cache
def _class(kind: Any) -> Any:
    name = f"M{next(_serials)}"
    file = FileDescriptorProto(name=name)
    described = file.message_type.add(name=name)
    for field in _fields(kind):
        label = Wire.LABEL_REPEATED if field.many else Wire.LABEL_OPTIONAL
        wire_type = Wire.TYPE_MESSAGE if field.nested else _SCALARS.get(field.item, Wire.TYPE_INT64)
        added = described.field.add(name=field.name, number=field.number, label=label, type=wire_type)
        if field.nested:
            added.type_name = _class(field.item).DESCRIPTOR.name
            if added.type_name not in file.dependency:
                file.dependency.append(added.type_name)
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))
