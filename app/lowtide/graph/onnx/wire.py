"""Edit the tensors of a serialized model without parsing, or even reading, their contents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from lowtide.contract.limits import check_nodes
from lowtide.files.protobuf import SIZED, Buffer, Field, fields

Piece = bytes | ir.TensorProtocol
"""Part of a message. A tensor stands for its raw bytes."""

_Descriptor = Any  # Each of protobuf's backends has a class of its own.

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


def sized_field(number: int, pieces: list[Piece]) -> list[Piece]:
    return [_varint(number * 8 + SIZED) + _varint(total_bytes(pieces)), *pieces]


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


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        value, low = divmod(value, 0x80)
        digits.append(low | 0x80)
    return bytes([*digits, value])
