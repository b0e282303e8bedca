"""Reductions, global pools, running sums, and the largest or smallest elements along an axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lowtide.runtime.kernels.call import KERNELS, Array, Call, widened, working_type
from lowtide.runtime.kernels.tiles import BLOCK_ELEMENTS, WHOLE, part, tiles


def lowest(dtype: Any) -> Any:
    kind = np.dtype(dtype).kind
    return False if kind == "b" else np.iinfo(dtype).min if kind in "iu" else -math.inf


def _highest(dtype: Any) -> Any:
    kind = np.dtype(dtype).kind
    return True if kind == "b" else np.iinfo(dtype).max if kind in "iu" else math.inf


@dataclass(frozen=True)
class _Fold:
    """`finish(combine(prepare(x)))`. Pieces are reduced alone, and their results combined."""

    reduce: str = "sum"
    combine: str = "add"
    identity: Callable[[Any], Any] = lambda dtype: 0
    prepare: Callable[[Call, Array], Array] = lambda call, x: x
    finish: Callable[[Call, Array, int], Array] = lambda call, total, count: total


def _magnitudes(call: Call, x: Array) -> Array:
    return call.xp.abs(x, out=call.spare(x))


def _squares(call: Call, x: Array) -> Array:
    return call.xp.square(x, out=call.spare(x))


def _powers(call: Call, x: Array) -> Array:
    powers = _magnitudes(call, x)
    powers **= call.attr("p", 2)
    return powers


def _mean(call: Call, total: Array, count: int) -> Array:
    """The mean of nothing is zero, as in onnxruntime."""
    return call.xp.divide(total, max(count, 1), out=total if total.dtype.kind == "f" else None)


_MEAN = _Fold(finish=_mean)
_MAX = _Fold("max", "maximum", lowest)
_FOLDS = {
    "GlobalAveragePool": _MEAN,
    "GlobalLpPool": _Fold(
        prepare=_powers,
        finish=lambda call, total, count: total ** (1 / call.attr("p", 2)),
    ),
    "GlobalMaxPool": _MAX,
    "ReduceL1": _Fold(prepare=_magnitudes),
    "ReduceL2": _Fold(prepare=_squares, finish=lambda call, total, count: call.xp.sqrt(total)),
    "ReduceLogSum": _Fold(finish=lambda call, total, count: call.xp.log(total)),
    "ReduceLogSumExp": _Fold("log_sum_exp", "logaddexp", lambda dtype: -math.inf),
    "ReduceMax": _MAX,
    "ReduceMean": _MEAN,
    "ReduceMin": _Fold("min", "minimum", _highest),
    "ReduceProd": _Fold("prod", "multiply", lambda dtype: 1),
    "ReduceSum": _Fold(),
    "ReduceSumSquare": _Fold(prepare=_squares),
}


@KERNELS.rule(*_FOLDS)
def _reduce(call: Call) -> Array:
    x = call.operand(0)
    fold, axes = _FOLDS[call.node.op_type], _axes(call, x.ndim)
    out, kept = _reduced_output(call, x.shape, axes, x.dtype)
    count = math.prod(x.shape[axis] for axis in axes)
    dtype = working_type(x.dtype)
    if fold.reduce == "log_sum_exp" and dtype.kind != "f":
        dtype = np.dtype(np.float64)
    for outer in tiles(call, kept.shape):
        source = x[tuple(WHOLE if axis in axes else cut for axis, cut in enumerate(outer))]
        total = call.scratch(kept[outer].shape, dtype)
        total[...] = fold.identity(dtype)
        for tile in tiles(call, source.shape, (), BLOCK_ELEMENTS, bytes_each=3 * dtype.itemsize):
            piece = fold.prepare(call, call.staged(call.xp.asarray(source[tile]), dtype))
            so_far = part(total, tile)
            getattr(call.xp, fold.combine)(
                so_far, _partial_result(call, fold, piece, axes), out=so_far
            )
        kept[outer] = fold.finish(call, total, count)
    return out


def _partial_result(call: Call, fold: _Fold, x: Array, axes: tuple[int, ...]) -> Array:
    xp = call.xp
    if fold.reduce != "log_sum_exp":
        return call.statistic(fold.reduce, x, axes)
    largest = x.max(axis=axes, keepdims=True)
    shift = xp.where(xp.isfinite(largest), largest, 0)
    powers = xp.subtract(x, shift, out=call.spare(x))
    return shift + xp.log(call.statistic("sum", xp.exp(powers, out=powers), axes))


def _axes(call: Call, rank: int) -> tuple[int, ...]:
    if call.node.op_type.startswith("Global"):
        return tuple(range(2, rank))
    if axes := call.integers(1, "axes"):
        return tuple({normalize_axis_index(axis, rank) for axis in axes})
    return () if call.attr("noop_with_empty_axes") else tuple(range(rank))


def _reduced_output(
    call: Call, shape: Sequence[int], axes: Sequence[int], dtype: Any
) -> tuple[Array, Array]:
    """The output, and a view of it that has every axis of the input."""
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    dropped = tuple(length for axis, length in enumerate(shape) if axis not in axes)
    out = call.out(0, kept if call.attr("keepdims", 1) else dropped, dtype)
    return out, out.reshape(kept)


@KERNELS.rule("CumSum")
def _cumulative_sum(call: Call) -> Array:
    x, given = call.operand(0), call.operand(1)
    out = call.out(0, x.shape, x.dtype)
    source, target = (call.xp.moveaxis(a, int(given.item()), -1) for a in (x, out))
    if call.attr("reverse"):
        source, target = source[..., ::-1], target[..., ::-1]
    if call.attr("exclusive"):
        target[..., :1] = 0
        source, target = source[..., :-1], target[..., 1:]
    for tile in tiles(call, source.shape, whole=[x.ndim - 1]):
        sums = call.stand_in(target[tile])
        target[tile] = call.xp.cumsum(call.staged(source[tile]), -1, sums.dtype, sums)
    return out


@KERNELS.rule("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Array:
    x = call.operand(0)
    axis = call.axis(0)
    out, kept = _reduced_output(call, x.shape, [axis], np.int64)
    find = getattr(call.xp, call.node.op_type.lower())
    for tile in tiles(call, x.shape, whole=[axis]):
        if call.attr("select_last_index"):
            found = x.shape[axis] - 1 - find(call.xp.flip(x[tile], axis), axis, keepdims=True)
        else:
            found = find(x[tile], axis, keepdims=True)
        part(kept, tile)[...] = found
    return out


@KERNELS.rule("TopK")
def _top_k(call: Call) -> list[Array]:
    """Of equal elements the first wins. Sorting a reversed row keeps that for the largest."""
    xp, given = call.xp, call.optional(1)
    x = call.operand(0)
    k = call.attr("k") if given is None else int(given.item())
    axis = call.axis(-1)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}, and axis {axis} has {x.shape[axis]} entries")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    outs = [call.out(0, shape, x.dtype), call.out(1, shape, np.int64)]
    source, values, indices = (xp.moveaxis(a, axis, -1) for a in (x, *outs))
    for tile in tiles(call, source.shape, whole=[x.ndim - 1]):
        rows = widened(source[tile])
        if call.attr("largest", 1):
            order = x.shape[axis] - 1 - xp.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = xp.argsort(rows, kind="stable")
        indices[tile[:-1]] = order[..., :k]
        values[tile[:-1]] = xp.take_along_axis(rows, order[..., :k], -1)
    return outs
