"""Writes a model, streaming its large tensors from wherever they are.

`onnx_ir.save` would hold a single-file model in memory, and write a shared tensor for each use.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, cast

import onnx
import onnx_ir as ir

from lowtide.files.protobuf import Field
from lowtide.graph.onnx.maps import serialize
from lowtide.graph.onnx.structure import UNLISTED_WEIGHTS_IR_VERSION, is_weight
from lowtide.graph.onnx.weights import (
    Piece,
    edit_tensors,
    replace_tensors,
    sized_field,
    tensors_of,
    total_bytes,
)

MOST_INLINE_BYTES = (1 << 31) - 1
"""The largest message that protobuf parses."""

MOST_INNER_BYTES = 1 << 13
"""Of a weight that rewrites move or copy into a body, where the runtime's fusions look for it."""

_LEAST_EXTERNAL_BYTES = 1024  # Runtimes want shapes, axes and the like in the model's own file.
_LEAST_EXTERNAL_LIST_BYTES = 1 << 15  # The sizes of a Split into many pieces are such a list.
_ALIGNMENT_BYTES = 256  # onnxruntime copies a saved packing that is aligned to less.
_MAPPED_ALIGNMENT_BYTES = 1 << 16  # So that a runtime can map a large tensor on any system.
_LEAST_MAPPED_BYTES = 1 << 20


class _DataFile:
    """The layout of an external data file. Each tensor object has one place in it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.tensors: dict[int, ir.TensorProtocol] = {}
        self._offsets: dict[int, int] = {}
        self._end = 0

    def refer(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not is_external(tensor):
            return tensor
        if id(tensor) not in self._offsets:
            self._place(tensor)
        return ir.ExternalTensor(
            self.name,
            self._offsets[id(tensor)],
            tensor.nbytes,
            tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
        )

    def pieces(self) -> list[Piece]:
        pieces: list[Piece] = []
        end = 0
        for offset, tensor in self.tensors.items():
            pieces += [bytes(offset - end), tensor]
            end = offset + tensor.nbytes
        return pieces

    def _place(self, tensor: ir.TensorProtocol) -> None:
        offset = next_offset(self._end, tensor.nbytes)
        self._offsets[id(tensor)], self.tensors[offset] = offset, tensor
        self._end = offset + tensor.nbytes


def is_external(tensor: ir.TensorProtocol) -> bool:
    """Whether it goes into the data file, if there is one."""
    is_list = tensor.dtype == ir.DataType.INT64 and len(tensor.shape) == 1
    least_bytes = _LEAST_EXTERNAL_LIST_BYTES if is_list else _LEAST_EXTERNAL_BYTES
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= least_bytes


def next_offset(end: int, size_bytes: int) -> int:
    """Where so many bytes go in a data file that is `end` bytes long."""
    is_large = size_bytes >= _LEAST_MAPPED_BYTES
    return end + -end % (_MAPPED_ALIGNMENT_BYTES if is_large else _ALIGNMENT_BYTES)


def write_model(
    model: ir.Model, path: Path, *, external_data: bool, inner_bytes: int = MOST_INNER_BYTES
) -> None:
    """The model is first serialized with references to a data file, which may then be inlined.

    A body's tensors of up to `inner_bytes` stay inline in any case.
    """
    data_path = path.with_name(f"{path.name}.data")
    data = _DataFile(data_path.name)
    skeleton = _skeleton(model, data, inner_bytes)
    if not external_data and total_bytes(whole := _inlined(skeleton, data)) <= MOST_INLINE_BYTES:
        _write(whole, path)
    else:
        _write(data.pieces(), data_path)
        _write([skeleton], path)


class SharedWeights:
    """A folder of models around one data file, to which each adds only the tensors that are new."""

    def __init__(self, folder: Path, data_name: str = "weights.data") -> None:
        self._folder = folder
        self._data = _DataFile(data_name)
        self._numbers = count()
        self._written = 0

    def write(self, model: ir.Model, name: str = "", inner_bytes: int = MOST_INNER_BYTES) -> Path:
        path = self._folder / (name or f"model-{next(self._numbers)}.onnx")
        path.write_bytes(_skeleton(model, self._data, inner_bytes))
        pieces = self._data.pieces()
        with (self._folder / self._data.name).open("ab") as file:
            _stream(pieces[self._written :], file)
        self._written = len(pieces)
        return path


def without_weights(model: ir.Model) -> bytes:
    """The model's bytes without large tensors. onnx's checker skips a data file named `#...`."""
    return _skeleton(model, _DataFile("#weights"), MOST_INNER_BYTES)


def _skeleton(model: ir.Model, data: _DataFile, inner_bytes: int) -> bytes:
    outline = model.clone()
    if outline.ir_version < UNLISTED_WEIGHTS_IR_VERSION:
        _list_weights(outline)
    inner = set(map(id, _small_in_bodies(outline, inner_bytes)))
    replace_tensors(outline, lambda tensor: tensor if id(tensor) in inner else data.refer(tensor))
    return serialize(outline).SerializeToString()


def _small_in_bodies(model: ir.Model, most_bytes: int) -> Iterator[ir.TensorProtocol]:
    """They stay inline. onnxruntime refuses a data file that is a link if a body refers to it."""
    inner = (tensor for body in model.graph.subgraphs() for tensor in tensors_of(body))
    return (each for each in inner if is_external(each) and each.nbytes <= most_bytes)


def _list_weights(model: ir.Model) -> None:
    """IR 3 lists every weight as an input. A body's can't be added, so it moves on to IR 4."""
    inner = (weight for body in model.graph.subgraphs() for weight in body.initializers.values())
    if any(map(is_weight, inner)):
        model.ir_version = UNLISTED_WEIGHTS_IR_VERSION
    else:
        model.graph.inputs.extend(model.graph.initializers.values())


def _inlined(skeleton: bytes, data: _DataFile) -> list[Piece]:
    location = data.name.encode()

    def may_refer(field: Field) -> bool:
        return skeleton.find(location, field.contents, field.end) >= 0

    def inline(field: Field) -> list[Piece]:
        proto = onnx.TensorProto.FromString(skeleton[field.contents : field.end])
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return []
        offset = next(int(entry.value) for entry in proto.external_data if entry.key == "offset")
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        raw_data = sized_field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [data.tensors[offset]])
        return [proto.SerializeToString(), *raw_data]

    return edit_tensors(skeleton, may_refer, inline)


def _write(pieces: list[Piece], path: Path) -> None:
    """Writes a new file, because the tensors may be mapped from the one that it replaces."""
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            _stream(pieces, file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _stream(pieces: list[Piece], file: BinaryIO) -> None:
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        elif isinstance(piece, ir.Tensor | ir.PackedTensor):
            file.write(piece.tobytes())  # numpy's tofile does not say that the disk is full.
        else:
            cast(Any, piece).tofile(file)
