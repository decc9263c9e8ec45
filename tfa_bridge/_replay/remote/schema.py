"""Declares protobuf messages as annotated classes, so that no generated code is needed.

Generated code is tied to a version of protobuf, and the two stacks are far apart. The messages
live in a pool of their own, so real Reverb's and TensorFlow's can be loaded beside them.
"""

from typing import Any, NamedTuple, TypeVar, cast

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
_Field = descriptor_pb2.FieldDescriptorProto
M = TypeVar("M", bound="Message")


class Message:
    """The base of a declaration. It names the methods of protobuf's messages that we call."""

    def __init__(self, **fields: object) -> None: ...

    @classmethod
    def FromString(cls: type[M], data: bytes) -> M:
        """Parses a message."""
        raise NotImplementedError

    def SerializeToString(self) -> bytes:
        """Serialises the message."""
        raise NotImplementedError

    def HasField(self, name: str) -> bool:
        """Says whether a field is set."""
        raise NotImplementedError


class _Declared(NamedTuple):
    number: int
    kind: str | type[Message]
    repeated: bool


def field(number: int, kind: str | type[Message], *, repeated: bool = False) -> Any:
    """Declares a field. `kind` is a message, or the name of a scalar type such as "uint64"."""
    return _Declared(number, kind, repeated)


def message(declaration: type[M]) -> type[M]:
    """Replaces a declaration with the protobuf class that has its fields."""
    name = declaration.__name__
    file = descriptor_pb2.FileDescriptorProto(name=name)
    fields = file.message_type.add(name=name).field
    for field_name, declared in vars(declaration).items():
        if not isinstance(declared, _Declared):
            continue
        label = _Field.LABEL_REPEATED if declared.repeated else _Field.LABEL_OPTIONAL
        added = fields.add(name=field_name, number=declared.number, label=label)
        if isinstance(declared.kind, str):
            added.type = _Field.Type.Value(f"TYPE_{declared.kind.upper()}")
        else:
            added.type, added.type_name = _Field.TYPE_MESSAGE, f".{declared.kind.__name__}"
            if declared.kind.__name__ not in file.dependency:
                file.dependency.append(declared.kind.__name__)
    _POOL.Add(file)
    return cast("type[M]", message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name)))
