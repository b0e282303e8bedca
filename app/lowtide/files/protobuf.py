"""The fields and tensors of a serialized ONNX model, found without onnx or reading them."""

import mmap
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from google.protobuf.message import DecodeError

from lowtide.contract.limits import check_nodes

Buffer = bytes | mmap.mmap

SIZED = 2

WAY_TO_WEIGHTS: Mapping[str, Mapping[int, str]] = {
    "ModelProto": {7: "GraphProto", 25: "FunctionProto"},
    "GraphProto": {1: "NodeProto", 5: "TensorProto"},
    "FunctionProto": {7: "NodeProto"},
    "NodeProto": {5: "AttributeProto"},
    "AttributeProto": {5: "TensorProto", 6: "GraphProto", 11: "GraphProto"},
}
"""The fields that lead to tensors whose contents may lie elsewhere, as onnx.proto numbers them."""

_VARINT = 0
_FIXED_BYTES: Mapping[int, int] = {1: 8, 5: 4}
_LONGEST_VARINT_BYTES = 10
_MOST_DEPTH = 100  # Protobuf's own limit, which binds every runtime.


class Field(NamedTuple):
    """One field's place in a buffer: its tag is at `start` and its contents at `contents`."""

    number: int
    sized: bool
    start: int
    contents: int
    end: int


Trail = tuple[Field, ...]
"""The fields around a tensor from the model inwards, and last the tensor's own."""


def tensor_trails(model: Buffer, concerns: Callable[[Field], bool]) -> Iterator[Trail]:
    """In the file's order. A field that `concerns` rejects is skipped with all that it holds."""

    def walk(message: str, start: int, end: int, trail: Trail) -> Iterator[Trail]:
        if len(trail) > _MOST_DEPTH:
            raise DecodeError("its subgraphs are nested too deeply")
        way, nodes = WAY_TO_WEIGHTS[message], 0
        for field in fields(model, start, end):
            if (inner := way.get(field.number)) == "NodeProto":
                check_nodes(nodes := nodes + 1)
            if not (inner and field.sized and concerns(field)):
                continue
            if inner == "TensorProto":
                yield (*trail, field)
            else:
                yield from walk(inner, field.contents, field.end, (*trail, field))

    return walk("ModelProto", 0, len(model), ())


def fields(buffer: Buffer, start: int, end: int) -> Iterator[Field]:
    while start < end:
        tag, contents = _read_varint(buffer, start, end)
        number, encoding = divmod(tag, 8)
        if encoding == _VARINT:
            _, stop = _read_varint(buffer, contents, end)
        elif encoding == SIZED:
            length, contents = _read_varint(buffer, contents, end)
            stop = contents + length
        elif encoding in _FIXED_BYTES:
            stop = contents + _FIXED_BYTES[encoding]
        else:
            raise DecodeError(f"byte {start:,} starts no field")
        if number == 0:
            raise DecodeError(f"byte {start:,} starts no field")
        if stop > end:
            raise DecodeError(f"the field at byte {start:,} lacks its last {stop - end:,} bytes")
        yield Field(number, encoding == SIZED, start, contents, stop)
        start = stop


def _read_varint(buffer: Buffer, start: int, end: int) -> tuple[int, int]:
    if start < end and (first := buffer[start]) < 0x80:
        return first, start + 1
    value = 0
    for at in range(start, min(end, start + _LONGEST_VARINT_BYTES)):
        value |= (buffer[at] & 0x7F) << 7 * (at - start)
        if buffer[at] < 0x80:
            return value, at + 1
    raise DecodeError(f"the number at byte {start:,} has no end")
