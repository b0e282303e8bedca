"""The files in which an ONNX model keeps its weights, found without onnx."""

import mmap
import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError

from lowtide.contract.errors import BadInput
from lowtide.files.protobuf import Buffer, Field, fields, tensor_trails

_BLOCK_BYTES = 1 << 20

# Field numbers from onnx.proto, which never change.
_EXTERNAL_DATA, _DATA_LOCATION, _IS_EXTERNAL = 13, 14, b"\x01"
_KEY, _VALUE = 1, 2
_LOCATION_KEY = b"\x0a\x08location"


def external_files(model: Path) -> dict[str, Path]:
    """By their names inside the model's folder."""
    return dict(_data_file(model, location) for location in _all_locations(model))


def data_paths(model: Path) -> list[Path]:
    """Those of the model's data files that exist, wherever they lie. Any path may be given."""
    with suppress(OSError):
        if model.is_file():
            paths = (model.parent / _normal(location) for location in _all_locations(model))
            return [path for path in paths if path.exists()]
    return []


def _all_locations(model: Path) -> list[str]:
    """A file that is no sound model has none."""
    if not _mentions(model, _LOCATION_KEY):
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            tensors = (trail[-1] for trail in tensor_trails(content, lambda _: True))
            return sorted({name for tensor in tensors for name in _locations(content, tensor)})
        except (DecodeError, UnicodeError):
            return []


def _mentions(path: Path, text: bytes) -> bool:
    """A model holds names as plain text. It is read, since mapped pages would count as memory."""
    tail = b""
    with path.open("rb") as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            if text in tail + block:
                return True
            tail = block[-len(text) :]
    return False


def _locations(content: Buffer, tensor: Field) -> list[str]:
    locations, is_external = [], False
    for field in fields(content, tensor.contents, tensor.end):
        if field.number == _DATA_LOCATION:
            is_external = content[field.contents : field.end] == _IS_EXTERNAL
        elif field.number == _EXTERNAL_DATA:
            parts = fields(content, field.contents, field.end)
            entry = {part.number: content[part.contents : part.end] for part in parts}
            if entry.get(_KEY) == b"location":
                locations.append(entry.get(_VALUE, b"").decode())
    return locations if is_external else []


def _normal(location: str) -> str:
    return posixpath.normpath(location.replace("\\", "/"))


def _data_file(model: Path, location: str) -> tuple[str, Path]:
    name, folder = _normal(location), model.parent.resolve()
    try:
        path = (folder / name).resolve()
        if name.startswith(("/", "../")) or not path.is_relative_to(folder):
            fault = "is or links outside the model's folder"
        elif not path.is_file():
            fault = "is missing"
        else:
            return name, path
    except (OSError, ValueError, RuntimeError):
        fault = "is no usable path"
    raise BadInput(
        f"{model} keeps weights in the external data file {location!r}, which {fault}. "
        "Keep the data beside the model, or send both in one zip."
    )
