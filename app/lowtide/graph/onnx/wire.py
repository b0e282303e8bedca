"""Edit the tensors of a serialized model without parsing, or even reading, their contents."""

import mmap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from lowtide.contract.limits import check_nodes

Buffer = bytes | mmap.mmap
Piece = bytes | ir.TensorProtocol
"""Part of a message. A tensor stands for its raw bytes."""

_Descriptor = Any  # Each of protobuf's backends has a class of its own.

_VARINT, _SIZED = 0, 2
_FIXED_BYTES: Mapping[int, int] = {1: 8, 5: 4}
_LONGEST_VARINT_BYTES = 10
_MOST_DEPTH = 100  # Protobuf's own limit, which binds every runtime.
_NODE_FIELDS = {
    "GraphProto": onnx.GraphProto.NODE_FIELD_NUMBER,
    "FunctionProto": onnx.FunctionProto.NODE_FIELD_NUMBER,
}

WAY_TO_WEIGHTS = {
    "onnx.ModelProto.graph",
    "onnx.ModelProto.functions",
    "onnx.GraphProto.node",
    "onnx.GraphProto.initializer",
    "onnx.FunctionProto.node",
    "onnx.NodeProto.attribute",
    "onnx.AttributeProto.g",
    "onnx.AttributeProto.graphs",
    "onnx.AttributeProto.t",
}
"""The fields that lead to the tensors whose contents may lie elsewhere in a file."""


class Field(NamedTuple):
    """One field's place in a buffer: its tag is at `start` and its contents at `contents`."""

    number: int
    sized: bool
    start: int
    contents: int
    end: int


def fields(buffer: Buffer, start: int, end: int) -> Iterator[Field]:
    while start < end:
        tag, contents = _read_varint(buffer, start, end)
        number, encoding = divmod(tag, 8)
        if encoding == _VARINT:
            _, stop = _read_varint(buffer, contents, end)
        elif encoding == _SIZED:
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
        yield Field(number, encoding == _SIZED, start, contents, stop)
        start = stop


def sized_field(number: int, pieces: list[Piece]) -> list[Piece]:
    return [_varint(number * 8 + _SIZED) + _varint(total_bytes(pieces)), *pieces]


def total_bytes(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


@dataclass(frozen=True)
class TensorEdit:
    """Replaces each TensorProto that `concerns` accepts, along with all the messages around it."""

    buffer: Buffer
    concerns: Callable[[Field], bool]
    replace: Callable[[Field], list[Piece]]

    def model(self) -> list[Piece]:
        return self._message(onnx.ModelProto.DESCRIPTOR, 0, len(self.buffer), depth=0)

    def _message(self, message: _Descriptor, start: int, end: int, depth: int) -> list[Piece]:
        if depth > _MOST_DEPTH:
            raise DecodeError("its subgraphs are nested too deeply")
        pieces: list[Piece] = []
        copied, nodes, node_field = start, 0, _NODE_FIELDS.get(message.name)
        for field in fields(self.buffer, start, end):
            if field.number == node_field:
                check_nodes(nodes := nodes + 1)
            if field.sized and self.concerns(field) and (new := self._edit(message, field, depth)):
                pieces += [self.buffer[copied : field.start], *sized_field(field.number, new)]
                copied = field.end
        return [*pieces, self.buffer[copied:end]]

    def _edit(self, message: _Descriptor, field: Field, depth: int) -> list[Piece] | None:
        declared = message.fields_by_number.get(field.number)
        if declared is None or declared.full_name not in WAY_TO_WEIGHTS:
            return None
        if declared.message_type.name == "TensorProto":
            return self.replace(field)
        return self._message(declared.message_type, field.contents, field.end, depth + 1)


def _read_varint(buffer: Buffer, start: int, end: int) -> tuple[int, int]:
    if start < end and (first := buffer[start]) < 0x80:
        return first, start + 1
    value = 0
    for at in range(start, min(end, start + _LONGEST_VARINT_BYTES)):
        value |= (buffer[at] & 0x7F) << 7 * (at - start)
        if buffer[at] < 0x80:
            return value, at + 1
    raise DecodeError(f"the number at byte {start:,} has no end")


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        value, low = divmod(value, 0x80)
        digits.append(low | 0x80)
    return bytes([*digits, value])
