"""Values between processes: JSON describes them, and files hold their tensors. No pickle."""

import mmap
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAPPED_FROM_BYTES = 1 << 22
"""Each mapping holds a file descriptor, so small tensors are read instead."""


def encode(value: Any, folder: Path) -> Any:
    """Describe a tensor, a sequence, a map, a scalar or an absent optional."""
    match value:
        case np.ndarray() | np.generic():
            return _encode_tensor(np.asarray(value), folder)
        case list() | tuple():
            return [encode(item, folder) for item in value]
        case dict():
            return {"map": [[key, encode(item, folder)] for key, item in value.items()]}
        case _:
            return value


def decode(description: Any, *, mapped: bool) -> Any:
    """Undo `encode` and delete its files. With `mapped`, large tensors stay on disk until read."""
    match description:
        case list():
            return [decode(item, mapped=mapped) for item in description]
        case {"map": pairs}:
            return {key: decode(item, mapped=mapped) for key, item in pairs}
        case {"strings": strings, "shape": shape}:
            return np.array(strings, dtype=object).reshape(shape)
        case {"file": file, "dtype": dtype, "shape": shape}:
            return _take(Path(file), mapped).view(dtype_named(dtype)).reshape(shape)
        case _:
            return description


def evict(value: Any) -> None:
    """Give back the pages of a mapped tensor that was read. They are read again if need be."""
    while isinstance(value, np.ndarray):
        value = value.base
    if isinstance(value, mmap.mmap):
        value.madvise(mmap.MADV_DONTNEED)


def _encode_tensor(tensor: NDArray[Any], folder: Path) -> dict[str, Any]:
    if tensor.dtype.kind in "OSUT":
        return {"strings": [_text(item) for item in tensor.flat], "shape": tensor.shape}
    native = np.ascontiguousarray(tensor, dtype=tensor.dtype.newbyteorder("="))
    descriptor, path = tempfile.mkstemp(dir=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(native.reshape(-1).view(np.uint8).data)
    return {"file": path, "dtype": tensor.dtype.name, "shape": tensor.shape}


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _take(path: Path, mapped: bool) -> NDArray[np.uint8]:
    try:
        if mapped and path.stat().st_size >= MAPPED_FROM_BYTES:
            return np.asarray(np.memmap(path, np.uint8, mode="r"))
        return np.fromfile(path, np.uint8)
    finally:
        path.unlink()


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # Teaches numpy bfloat16 and the like; rarely needed.
    return np.dtype(name)
