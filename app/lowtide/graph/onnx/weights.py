"""Weights that stay in their files until something needs their contents.

`MappedTensor` is a tensor inside a mapped file. `edit_tensors` cuts the tensors out of a
serialized model, or splices them in, without parsing or even reading their contents.
"""

import mmap
import os
import resource
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.files.protobuf import SIZED, Buffer, Field, Trail, tensor_trails
from lowtide.graph.onnx.structure import all_graphs

_BLOCK_BYTES = 4 << 20

Piece = bytes | ir.TensorProtocol
"""Part of a message. A tensor stands for its raw bytes."""


def map_file(path: Path) -> mmap.mmap:
    """The mapping outlives the file's name, so a model survives its source being replaced."""
    with path.open("rb") as file:
        os.close(next_descriptor := os.dup(file.fileno()))
        _allow_descriptors(2 * next_descriptor)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _allow_descriptors(count: int) -> None:
    """Raises the limit on open files. Some exporters write a file for each of many weights."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= allowed < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, most))


class MappedTensor(ir.LazyTensor):
    """A tensor whose raw bytes lie at an offset in a mapped file."""

    def __init__(self, like: ir.TensorProtocol, mapping: mmap.mmap, offset: int) -> None:
        contents = memoryview(mapping)[offset : offset + like.nbytes]
        super().__init__(
            lambda: _view(like, contents),
            dtype=like.dtype,
            shape=ir.Shape(like.shape.numpy(), frozen=True),
            name=like.name,
            doc_string=like.doc_string,
            metadata_props=dict(like.metadata_props),
        )
        self._mapping, self._offset, self._contents = mapping, offset, contents

    def tobytes(self) -> bytes:
        return bytes(self._contents)

    def tofile(self, file: Any) -> None:
        """Pages are given back as they are written, so the weights are never all resident."""
        for start in range(0, len(self._contents), _BLOCK_BYTES):
            block = self._contents[start : start + _BLOCK_BYTES]
            file.write(block)
            page, within = divmod(self._offset + start, mmap.PAGESIZE)
            with suppress(OSError):
                self._mapping.madvise(mmap.MADV_DONTNEED, page * mmap.PAGESIZE, within + len(block))


def _view(like: ir.TensorProtocol, contents: memoryview) -> ir.TensorProtocol:
    shape = like.shape.numpy()
    if like.dtype.bitwidth < 8:
        packed = onnx.TensorProto(data_type=like.dtype, dims=shape, raw_data=bytes(contents))
        return ir.serde.deserialize_tensor(packed)
    array = np.frombuffer(contents, like.dtype.numpy().newbyteorder("<"))
    return ir.Tensor(array.reshape(shape), like.dtype)


def stored_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    return (tensor for graph in all_graphs(model) for tensor in tensors_of(graph))


def tensors_of(graph: ir.Graph) -> Iterator[ir.TensorProtocol]:
    """Its own, without those of its bodies."""
    weights = (value.const_value for value in graph.initializers.values())
    yield from (tensor for tensor in weights if tensor is not None)
    yield from (attribute.as_tensor() for _, attribute in _tensor_attributes(graph))


def replace_tensors(
    model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]
) -> None:
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node, old in _tensor_attributes(graph):
            if (tensor := replace(old.as_tensor())) is not old.as_tensor():
                node.attributes[old.name] = ir.AttrTensor(old.name, tensor, old.doc_string)


def _tensor_attributes(graph: ir.Graph) -> list[tuple[ir.Node, ir.Attr]]:
    return [
        (node, attribute)
        for node in graph
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
    ]


def sized_field(number: int, pieces: list[Piece]) -> list[Piece]:
    return [_varint(number * 8 + SIZED) + _varint(total_bytes(pieces)), *pieces]


def total_bytes(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def edit_tensors(
    model: Buffer, concerns: Callable[[Field], bool], replace: Callable[[Field], list[Piece]]
) -> list[Piece]:
    """Replaces each tensor that `concerns` accepts, unless `replace` gives nothing for it."""
    trails = tensor_trails(model, concerns)
    edits = ((trail, new) for trail in trails if (new := replace(trail[-1])))
    return _spliced(model, 0, len(model), edits)


def _spliced(
    model: Buffer, start: int, end: int, edits: Iterable[tuple[Trail, list[Piece]]]
) -> list[Piece]:
    """Each message around an edit gets its new length."""
    pieces: list[Piece] = []
    for field, group in groupby(edits, lambda edit: edit[0][0]):
        inner = [(trail[1:], new) for trail, new in group]
        deeper, new = inner[0]
        contents = _spliced(model, field.contents, field.end, inner) if deeper else new
        pieces += [model[start : field.start], *sized_field(field.number, contents)]
        start = field.end
    return [*pieces, model[start:end]]


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        value, low = divmod(value, 0x80)
        digits.append(low | 0x80)
    return bytes([*digits, value])
