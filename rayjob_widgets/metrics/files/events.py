"""Reads the scalars among TensorBoard's events.

The few fields that they need are declared here, since TensorBoard's package would move the pins of
a workbench, and tensorboardX imports all of PyTorch.
"""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
# Each field's name, number and type. A list stands for a repeated one.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "Batch": [("events", 1, ["Event"])],
    "Event": [("step", 2, _Field.TYPE_INT64), ("summary", 5, "Summary")],
    "Summary": [("values", 1, ["Value"])],
    "Value": [
        ("tag", 1, _Field.TYPE_BYTES),
        ("simple", 2, _Field.TYPE_FLOAT),
        ("tensor", 8, "Tensor"),
    ],
    "Tensor": [
        ("dtype", 1, _Field.TYPE_INT32),
        ("shape", 2, _Field.TYPE_BYTES),
        ("content", 4, _Field.TYPE_BYTES),
        ("floats", 5, [_Field.TYPE_FLOAT]),
        ("doubles", 6, [_Field.TYPE_DOUBLE]),
    ],
}
_FORMATS = {1: struct.Struct("<f"), 2: struct.Struct("<d")}


def scalars(payload: bytes) -> Iterator[tuple[bytes, int, float]]:
    """Yields each one's tag, step and value. Raises ``ValueError`` for a damaged batch."""
    try:
        batch = _batch_class().FromString(payload)
    except DecodeError as error:
        raise ValueError(str(error)) from None
    for event in batch.events:
        for value in event.summary.values:
            if value.HasField("simple"):
                yield value.tag, event.step, value.simple
            elif (number := _number_in(value.tensor)) is not None:
                yield value.tag, event.step, number


def _number_in(tensor: Any) -> float | None:
    if tensor.shape or not (layout := _FORMATS.get(tensor.dtype)):
        return None
    if len(tensor.content) == layout.size:
        return float(layout.unpack(tensor.content)[0])
    return next(iter([*tensor.floats, *tensor.doubles]), None)


@cache
def _batch_class() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="events.proto")
    for message, fields in _MESSAGES.items():
        declared = schema.message_type.add(name=message)
        for name, number, kind in fields:
            is_repeated = isinstance(kind, list)
            label = _Field.LABEL_REPEATED if is_repeated else _Field.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=number, label=label)
            if isinstance(single := kind[0] if is_repeated else kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{single}"
            else:
                field.type = single
    (pool := descriptor_pool.DescriptorPool()).Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Batch"))
