"""Arrays as JSON, which has no NaN and no infinity."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import JsonValue, ValidationError

from lowtide.contract.errors import BadInput
from lowtide.contract.sessions import Tensor
from lowtide.eager.arrays import owned
from lowtide.graph.onnx.tensor_info import Array

_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_NUMBERS = {spelling: float(number) for number, spelling in _SPELLINGS.items()}


def to_json(data: Any) -> JsonValue:
    """Of numbers, text and lists of them, as `tolist` gives."""
    if isinstance(data, list | tuple):
        return [to_json(each) for each in data]
    finite = not isinstance(data, float) or math.isfinite(data)
    plain: JsonValue = data if finite else _SPELLINGS[repr(data)]
    return plain


def to_tensor(array: Array) -> JsonValue:
    data = to_json(array.ravel().tolist())
    return {"data": data, "dtype": array.dtype.name, "shape": [*array.shape]}


def from_tensor(tensor: Tensor, what: str) -> Any:
    """Bare data stays a Python number or list, which takes its type from where it is used."""
    data = _from_json(tensor.data)
    if tensor.dtype is None and tensor.shape is None:
        return data
    array = owned(data, what, tensor.dtype)
    try:
        return array if tensor.shape is None else np.reshape(array, tensor.shape)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{what} has {array.size} elements, which don't fill its shape. Correct one of them."
        ) from None


def read_attributes(attributes: Mapping[str, JsonValue]) -> dict[str, Any]:
    """An object stands for a tensor."""
    try:
        return {
            name: from_tensor(Tensor.model_validate(value), f"The attribute {name[:80]!r}")
            if isinstance(value, dict)
            else value
            for name, value in attributes.items()
        }
    except ValidationError:
        raise BadInput(
            'An attribute is no tensor. Write one as {"data": [1], "dtype": "float32"}.'
        ) from None


def _from_json(data: JsonValue) -> Any:
    """pydantic has already bounded the depth."""
    if isinstance(data, list):
        return [_from_json(each) for each in data]
    return _NUMBERS.get(data, data) if isinstance(data, str) else data
