"""Constant folding of the arithmetic that graphs do on shapes and indices, in numpy.

A rule gets its node's attributes and input arrays, and the result's shape and type are known.
A test holds each rule to onnxruntime at every version of its operator.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from lowtide.graph.onnx.operators import FAR, LEAST_FAR
from lowtide.graph.onnx.tensor_info import Array

Attributes = Mapping[str, Any]
Rule = Callable[..., Any]


OPEN_ENDS = (LEAST_FAR, FAR)
"""onnxruntime slices up to these as far as the axis goes, backwards too."""


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda _, *arrays: function(*arrays)


def _variadic(function: np.ufunc) -> Rule:
    return lambda _, *arrays: reduce(function, arrays)


def _divide(_: Attributes, a: Array, b: Array) -> Any:
    """Integer division rounds toward zero."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def sliced(array: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    """Going backwards, Python takes nothing from before the first element, and ONNX takes it."""
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    index = [slice(None)] * array.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        stop = None if int(end) in OPEN_ENDS else int(end)
        index[axis] = slice(max(int(start), -array.shape[axis]), stop, int(step))
    return array[(*index, ...)]


def _slice(attributes: Attributes, array: Array, *bounds: Any) -> Any:
    return sliced(array, *(bounds or map(attributes.get, ("starts", "ends", "axes"))))


RULES: Mapping[str, Rule] = {
    "Abs": _plain(np.abs),
    "Add": _plain(np.add),
    "And": _plain(np.logical_and),
    "Cast": lambda _, array: array,
    "CastLike": lambda _, array, _like: array,
    "Ceil": _plain(np.ceil),
    "Concat": lambda attributes, *arrays: np.concatenate(arrays, attributes["axis"]),
    "ConstantOfShape": lambda attributes, _: (
        attributes["value"].numpy().reshape(()) if attributes else 0
    ),
    "Div": _divide,
    "Equal": _plain(np.equal),
    "Expand": lambda _, array, _shape: array,
    "Floor": _plain(np.floor),
    "Gather": lambda attributes, array, at: np.take(array, at, attributes.get("axis", 0)),
    "Greater": _plain(np.greater),
    "GreaterOrEqual": _plain(np.greater_equal),
    "Less": _plain(np.less),
    "LessOrEqual": _plain(np.less_equal),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Mod": lambda attributes, a, b: np.fmod(a, b) if attributes.get("fmod") else np.mod(a, b),
    "Mul": _plain(np.multiply),
    "Neg": _plain(np.negative),
    "Not": _plain(np.logical_not),
    "Or": _plain(np.logical_or),
    "Pow": _plain(np.power),
    "Range": lambda _, start, limit, step: np.arange(start.item(), limit.item(), step.item()),
    "Reciprocal": _plain(np.reciprocal),
    "Slice": _slice,
    "Sqrt": _plain(np.sqrt),
    "Sub": _plain(np.subtract),
    "Transpose": lambda attributes, array: np.transpose(array, attributes.get("perm")),
    "Where": _plain(np.where),
}
"""A rule's result is broadcast to the inferred shape and cast to the inferred type."""
