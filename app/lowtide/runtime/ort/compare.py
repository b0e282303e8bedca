"""How far apart two runs' outputs are, and how far they may be."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.facts import Array
from lowtide.graph.onnx.operators import all_nodes
from lowtide.graph.onnx.trained import GRADIENT_SUFFIX, NEXT_SUFFIX

FULL_PRECISION_TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = 1e-2
HALF_PRECISION = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
BLOCK_ELEMENTS = 1 << 16

_VANISHING_SHARE = 1e-3


def max_error(expected: Any, actual: Any) -> float:
    """The largest difference, as a share of the largest finite magnitude in its own tensor.

    Takes tensors, and sequences and maps of them, such as a run's list of outputs. Any difference
    of structure, shape, type, text, truth value, or the places of NaN and infinity, is infinite.
    """
    match expected, actual:
        case (list() | tuple(), list() | tuple()) if len(expected) == len(actual):
            return max(map(max_error, expected, actual), default=0.0)
        case (dict(), dict()) if expected.keys() == actual.keys():
            in_order = [actual[key] for key in expected]
            return _tensor_error(np.array(list(expected.values())), np.array(in_order))
        case (np.ndarray() | np.generic(), np.ndarray() | np.generic()):
            return _tensor_error(np.asarray(expected), np.asarray(actual))
        case (None, None):
            return 0.0
        case _:
            return math.inf


def output_errors(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> dict[str, float]:
    """Each expected output's `max_error`. A vanishing gradient is measured against the largest.

    One that is zero in theory, such as a key's bias's, is only rounding noise in any run. So is
    the next value of its weight, if that started at zero.
    """
    errors = {name: max_error(want, actual[name]) for name, want in expected.items()}
    for suffix in (GRADIENT_SUFFIX, NEXT_SUFFIX):
        sizes = {
            name: float(np.abs(want).max(initial=0))
            for name, want in expected.items()
            if name.endswith(suffix) and isinstance(want, np.ndarray) and want.dtype.kind == "f"
        }
        largest = max(filter(math.isfinite, sizes.values()), default=0.0)
        for name, size in sizes.items():
            if size < _VANISHING_SHARE * largest and np.shape(actual[name]) == expected[name].shape:
                difference = float(np.abs(actual[name] - expected[name]).max(initial=0))
                errors[name] = difference / largest if math.isfinite(difference) else math.inf
    return errors


def holds_no_number(output: Any) -> bool:
    """Whether it is all NaN or infinite, so that a wrong rewrite would agree with it too."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "fc" or not output.size:
        return False
    return not any(np.isfinite(block).any() for block in _blocks(output))


def tolerance(model: ir.Model) -> float:
    """The error allowed. Weights that are only stored in half precision don't loosen it."""
    half = any(map(_computes_in_half, all_nodes(model)))
    return HALF_PRECISION_TOLERANCE if half else FULL_PRECISION_TOLERANCE


def _computes_in_half(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return node.attributes.get_int("to") in HALF_PRECISION
    return any(_dtype(value) in HALF_PRECISION for value in node.inputs if value is not None)


def _dtype(value: ir.Value) -> ir.DataType | None:
    constant = ir.convenience.get_const_tensor(value)
    return value.dtype if constant is None else constant.dtype


def _tensor_error(expected: Array, actual: Array) -> float:
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return math.inf
    pairs = zip(_blocks(expected), _blocks(actual), strict=True)
    if expected.dtype.kind in "bOSUT":
        same = all(np.array_equal(want, got) for want, got in pairs)
        return 0.0 if same else math.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    difference = magnitude = 0.0
    for want, got in pairs:
        block_difference, block_magnitude = _extremes(want.astype(wide), got.astype(wide))
        difference, magnitude = max(difference, block_difference), max(magnitude, block_magnitude)
    if difference == 0:
        return 0.0
    return difference / magnitude if magnitude else math.inf


def _extremes(want: Array, got: Array) -> tuple[float, float]:
    """The largest difference, and the largest finite magnitude in `want`."""
    finite = np.isfinite(want) & np.isfinite(got)
    if not finite.all():
        if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
            return math.inf, 0.0
        want, got = want[finite], got[finite]
    with np.errstate(over="ignore"):
        return float(np.abs(want - got).max(initial=0)), float(np.abs(want).max(initial=0))


def _blocks(tensor: Array) -> Iterator[Array]:
    flat = tensor.reshape(-1)
    return (flat[start : start + BLOCK_ELEMENTS] for start in range(0, flat.size, BLOCK_ELEMENTS))
