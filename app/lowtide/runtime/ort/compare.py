"""How far apart two runs' outputs are, and how far they may be."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.defaults import GRADIENT_SUFFIX, NEXT_SUFFIX
from lowtide.graph.onnx.operators import all_nodes
from lowtide.graph.onnx.tensor_info import Array

FULL_PRECISION_TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = 1e-2
HALF_PRECISION = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
BLOCK_ELEMENTS = 1 << 16

_VANISHING_SHARE = 1e-3

_FEW_ELEMENTS = 8
_CHANCE_SHARE = 0.1
"""Of its usual magnitude: the least that an output of few numbers is measured against."""

_LEAST_MASK = 512.0
_LEAST_LONE_POSITIVE_MASK = 1e8
_MASK_SPREAD = 0.9
"""A mask that is added to scores leaves them within this share of one another."""
_MASK_GAP = 16.0
_MOST_MASK_LEVELS = 4


def max_error(expected: Any, actual: Any) -> float:
    """The largest difference, as a share of its own tensor's `magnitude`.

    A masked entry is measured against itself. Takes tensors, and sequences and maps of them, such
    as a run's list of outputs. Any difference of structure, shape, type, text, truth value,
    integer, or the places of NaN and infinity, is infinite.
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


def output_errors(
    expected: Mapping[str, Any], actual: Mapping[str, Any], usual: Mapping[str, float]
) -> dict[str, float]:
    """Each expected output's `max_error`, unless its own magnitude is no measure of its rounding.

    A few numbers may all be near zero by chance, and are measured against the `usual` magnitude.
    A gradient that is zero in theory, such as a key's bias's, is only rounding noise in any run,
    and is measured against the largest gradient. So is the next value of a weight that was zero.
    """
    least = {name: _CHANCE_SHARE * size for name, size in usual.items() if is_few(expected[name])}
    for suffix in (GRADIENT_SUFFIX, NEXT_SUFFIX):
        sizes = {name: magnitude(want) for name, want in expected.items() if name.endswith(suffix)}
        largest = max(sizes.values(), default=0.0)
        least |= {name: largest for name in sizes if sizes[name] < _VANISHING_SHARE * largest}
    return {
        name: _tensor_error(want, actual[name], least[name])
        if name in least and isinstance(want, np.ndarray) and isinstance(actual[name], np.ndarray)
        else max_error(want, actual[name])
        for name, want in expected.items()
    }


def is_few(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.size < _FEW_ELEMENTS


def magnitude(output: Any) -> float:
    """The largest finite absolute value of a tensor of real numbers, without its masked entries.

    Masks, such as -1e9 or the least float, lie at a few large values far above everything else.
    A long tail has no such gap, or no such clusters, and so sets the magnitude as it should.
    """
    if not isinstance(output, np.ndarray) or _is_exact(output):
        return 0.0
    scale = top = _largest_below(output, math.inf)
    for _ in range(_MOST_MASK_LEVELS):
        if top < _LEAST_MASK or not _is_mask_level(output, top):
            break
        if (below := _largest_below(output, _MASK_SPREAD * top)) < 0:
            break
        if below * _MASK_GAP <= top:
            scale = below
        top = below
    return max(scale, 0.0)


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


def _is_exact(tensor: Array) -> bool:
    return tensor.dtype.kind in "biuOSUT"


def _largest_below(tensor: Array, limit: float) -> float:
    """Of the absolute values, or -1 if there is none."""
    sizes = (np.abs(_widened(block)) for block in _blocks(tensor))
    return max((float(each.max(where=each < limit, initial=-1)) for each in sizes), default=-1.0)


def _is_mask_level(tensor: Array, top: float) -> bool:
    """One positive peak, such as a spectrum's first bin, is more likely a result than a mask."""
    if tensor.dtype.kind == "c":
        return False
    count = 0
    for block in map(_widened, _blocks(tensor)):
        level = block[(np.abs(block) >= _MASK_SPREAD * top) & (np.abs(block) <= top)]
        if (count := count + level.size) > 1 or (level < 0).any():
            return True
    return top >= _LEAST_LONE_POSITIVE_MASK


def _tensor_error(expected: Array, actual: Array, least_scale: float = 0.0) -> float:
    if expected.shape != actual.shape or expected.dtype != actual.dtype:
        return math.inf
    pairs = zip(_blocks(expected), _blocks(actual), strict=True)
    differing = [(want, got) for want, got in pairs if not np.array_equal(want, got)]
    if not differing:
        return 0.0
    if _is_exact(expected):
        return math.inf
    scale = max(magnitude(expected), least_scale)
    return max(_block_error(_widened(want), _widened(got), scale) for want, got in differing)


def _block_error(want: Array, got: Array, scale: float) -> float:
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
        return math.inf
    compared = finite & (want != got)
    want, got = want[compared], got[compared]
    with np.errstate(over="ignore", divide="ignore"):
        return float((np.abs(want - got) / np.maximum(np.abs(want), scale)).max(initial=0))


def _widened(block: Array) -> Array:
    return block.astype(np.complex128 if block.dtype.kind == "c" else np.float64)


def _blocks(tensor: Array) -> Iterator[Array]:
    flat = tensor.reshape(-1)
    return (flat[start : start + BLOCK_ELEMENTS] for start in range(0, flat.size, BLOCK_ELEMENTS))
