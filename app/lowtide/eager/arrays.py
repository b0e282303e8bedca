"""Converts the data that users pass into arrays that a session owns."""

import hashlib
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.inference import MOST_FOLDED_ELEMENTS
from lowtide.graph.onnx.tensor_info import Array, TensorInfo


def owned(data: Any, what: str, dtype: DTypeLike | None = None) -> Array:
    """A copy. Python's floats become float32, and a conversion may round but lose nothing else."""
    try:
        given = np.asarray(data)
        if given.dtype.kind in "OSU":
            raise TypeError(f"it holds {'objects' if given.dtype == object else 'text'}")
        if dtype is None:
            plain_floats = given.dtype == np.float64 and not hasattr(data, "dtype")
            dtype = np.float32 if plain_floats else given.dtype.newbyteorder("=")
        kind = ir.DataType.from_numpy(np.dtype(dtype))
        with np.errstate(all="ignore"):
            array = given.astype(dtype, order="C")
    except (TypeError, ValueError) as error:
        raise BadInput(f"{what} is no array of numbers: {error}. Pass one, or a list.") from None
    if array.dtype != given.dtype and not _is_faithful(given, array, kind):
        raise BadInput(f"{what} has values that {array.dtype} can't hold. Convert it first.")
    return array


def fitted(data: Any, name: str, info: TensorInfo) -> Array:
    """New contents for a variable or a source, which keeps its type and shape."""
    array = owned(data, f"The new value of {name}", info.dtype.numpy())
    if array.shape != info.shape:
        raise BadInput(
            f"{name} has shape {list(info.shape)}, and its new value has {list(array.shape)}. "
            "Keep the shape, or insert another variable."
        )
    return array


def info_of(array: Array, *, with_data: bool) -> TensorInfo:
    data = array if with_data and array.size <= MOST_FOLDED_ELEMENTS else None
    return TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape, data)


def is_storable(array: Array) -> bool:
    """Whether numpy itself has the type. An .npz would not give back a bfloat16 as one."""
    return array.dtype.kind in "biuf" and array.dtype.type.__module__ == "numpy"


def storable(array: Array, name: str) -> Array:
    if not is_storable(array):
        raise BadInput(f"{name} is {array.dtype}, which the service can't store. Use float32.")
    return array


def digest(array: Array) -> str:
    content = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    content.update(array.reshape(-1).view(np.uint8).data)
    return content.hexdigest()


def _is_faithful(given: Array, array: Array, kind: ir.DataType) -> bool:
    if kind.is_floating_point():
        return np.array_equal(np.isfinite(given), np.isfinite(array))
    return np.array_equal(given, array)
