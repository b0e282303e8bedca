"""Parses a model's file, leaving its large tensors where they are."""

import mmap
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from lowtide.contract.errors import BadInput
from lowtide.files.protobuf import Field, fields
from lowtide.graph.formats.recognition import refuse_failed_download
from lowtide.graph.formats.text import head_of
from lowtide.graph.onnx.loader.expansion import bodies_within, check_expansion
from lowtide.graph.onnx.loader.repairs import repair
from lowtide.graph.onnx.loader.validation import (
    INVALID_FIX,
    check_fields,
    check_outline,
    check_structure,
)
from lowtide.graph.onnx.maps import deserialize
from lowtide.graph.onnx.weights import MappedTensor, Piece, edit_tensors, map_file, replace_tensors

PACKING_KEY = "prepacked"

_LEAST_MAPPED_BYTES = 1024
_IN_MODEL_FILE = "\0"  # No real location has this name.
_RAW_LAYOUT_FIELDS = {
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
    onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER,  # Packed floats are their own raw bytes.
    onnx.TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
_DATA_FIX = "Keep the data beside the model, or send both in one zip."


def read_model(path: Path) -> tuple[ir.Model, bool, bool, list[str]]:
    """The model, whether it has external data and saved packing, and what was repaired."""
    mapping = _open(path)
    proto = _parse(mapping)
    check_outline(proto)
    check_expansion(proto)
    warnings = [*check_fields(proto), *repair(proto)]
    check_structure(proto)
    is_prepacked = bool(take_packing(proto))
    model = _deserialize(proto)
    data_files: set[Path] = set()
    shared: dict[object, ir.TensorProtocol] = {}
    mapped = cache(_map_data)

    def attach(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        if tensor.location == _IN_MODEL_FILE:
            return _within(mapping, tensor, "the model")
        data_files.add(data_file := _data_file(tensor, path.parent))
        place = data_file, tensor.offset, tensor.length, tensor.dtype, tensor.shape.numpy()
        return shared.setdefault(place, _external(tensor, data_file, mapped))

    replace_tensors(model, attach)
    return model, bool(data_files), is_prepacked, warnings


def take_packing(proto: onnx.ModelProto) -> list[str]:
    """Removes the entries that list onnxruntime's saved packing, and gives their values."""
    found = []
    for graph in (proto.graph, *bodies_within(proto.graph.node)):
        for entries in (each.external_data for each in graph.initializer):
            for entry in [each for each in entries if each.key.startswith(PACKING_KEY)]:
                found.append(entry.value)
                entries.remove(entry)
    return found


def _open(path: Path) -> mmap.mmap:
    try:
        return map_file(path)
    except ValueError:
        raise BadInput("The file is empty. Send an ONNX model.") from None
    except OSError as error:
        raise BadInput(f"{path} can't be read: {error.strerror}. Check the path.") from None


def _parse(mapping: mmap.mmap) -> onnx.ModelProto:
    try:
        pieces = edit_tensors(mapping, _is_large, partial(_refer_to_contents, mapping))
        skeleton = b"".join(piece for piece in pieces if isinstance(piece, bytes))
        return onnx.ModelProto.FromString(skeleton)
    except DecodeError as error:
        raise BadInput(
            f"The file is truncated, damaged or no ONNX model: {error}. "
            "Download or export it again."
        ) from None


def _is_large(field: Field) -> bool:
    return field.end - field.contents >= _LEAST_MAPPED_BYTES


def _refer_to_contents(mapping: mmap.mmap, tensor: Field) -> list[Piece]:
    """The tensor, with its contents described as external data in the model's own file."""
    found = None
    for field in fields(mapping, tensor.contents, tensor.end):
        if field.number in _RAW_LAYOUT_FIELDS:
            if found or not field.sized:
                return []
            found = field
    if found is None:
        return []
    rest = mapping[tensor.contents : found.start] + mapping[found.end : tensor.end]
    proto = onnx.TensorProto.FromString(rest)
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        return [rest]
    proto.data_location = onnx.TensorProto.EXTERNAL
    proto.external_data.add(key="location", value=_IN_MODEL_FILE)
    proto.external_data.add(key="offset", value=str(found.contents))
    proto.external_data.add(key="length", value=str(found.end - found.contents))
    return [proto.SerializeToString()]


def _deserialize(proto: onnx.ModelProto) -> ir.Model:
    try:
        return deserialize(proto)
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise BadInput(f"The model is not valid ONNX: {cause}. {INVALID_FIX}") from None


def _data_file(tensor: ir.ExternalTensor, folder: Path) -> Path:
    location = str(tensor.location)
    kept = f"Weight {tensor.name} is kept in the external data file {location!r}"
    try:
        path = (folder / location.replace("\\", "/")).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise BadInput(f"{kept}, which is or links outside the model's folder. {_DATA_FIX}")
        if not path.is_file():
            raise BadInput(f"{kept}, which is missing. {_DATA_FIX}")
    except BadInput:
        raise
    except (OSError, ValueError, RuntimeError):
        raise BadInput(f"{kept}, which is no usable path. {_DATA_FIX}") from None
    return path


def _map_data(path: Path) -> mmap.mmap:
    refuse_failed_download(head_of(path), f"The external data file {path.name}")
    return map_file(path)


def _external(
    tensor: ir.ExternalTensor, path: Path, mapped: Callable[[Path], mmap.mmap]
) -> ir.TensorProtocol:
    if tensor.size == 0:
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
    holder = f"the external data file {tensor.location}"
    try:
        mapping = mapped(path)
    except BadInput:
        raise
    except (OSError, ValueError):
        raise BadInput(
            f"Weight {tensor.name} is in {holder}, which is empty or can't be read. {_DATA_FIX}"
        ) from None
    return _within(mapping, tensor, holder)


def _within(mapping: mmap.mmap, tensor: ir.ExternalTensor, holder: str) -> MappedTensor:
    offset = tensor.offset or 0
    remaining_bytes = max(0, len(mapping) - offset)
    found_bytes = min(tensor.length or tensor.nbytes, remaining_bytes)
    if offset < 0 or found_bytes != tensor.nbytes:
        raise BadInput(
            f"Weight {tensor.name} needs {tensor.nbytes:,} bytes, but {holder} has "
            f"{found_bytes:,} for it. The file is truncated or damaged: download it again."
        )
    return MappedTensor(tensor, mapping, offset)
