"""Weights that stay in their files until something needs their contents."""

import mmap
import os
import resource
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.graph.onnx.structure import all_graphs, tensor_attributes

_BLOCK_BYTES = 4 << 20


def map_file(path: Path) -> mmap.mmap:
    """The mapping outlives the file's name, so a model survives its source being replaced."""
    with path.open("rb") as file:
        os.close(next_descriptor := os.dup(file.fileno()))
        _allow_descriptors(2 * next_descriptor)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _allow_descriptors(count: int) -> None:
    """A mapping holds one, and some exporters write a file for each of thousands of weights."""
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
    for graph in all_graphs(model):
        weights = (value.const_value for value in graph.initializers.values())
        yield from (tensor for tensor in weights if tensor is not None)
        yield from (attribute.as_tensor() for _, attribute in tensor_attributes(graph))


def replace_tensors(
    model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]
) -> None:
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node, old in tensor_attributes(graph):
            if (tensor := replace(old.as_tensor())) is not old.as_tensor():
                node.attributes[old.name] = ir.AttrTensor(old.name, tensor, old.doc_string)
