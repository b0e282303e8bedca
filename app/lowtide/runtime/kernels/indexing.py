"""Kernels that read or write elements by their indices, or find indices.

CuPy wraps an index that is out of range, so every kernel checks its indices first.
"""

import math
from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported, widened
from lowtide.runtime.kernels.tiles import Tile, along, filled, tiles

_REDUCTIONS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def require_within(indices: Array, size: int, axis: int) -> None:
    if indices.size and not -size <= int(indices.min()) <= int(indices.max()) < size:
        raise IndexError(f"an index is outside the {size} entries of axis {axis}")


def _require_elements_within(call: Call) -> None:
    """Along the other axes, an index's own position is the element's."""
    x, indices, axis = call.operand(0), call.operand(1), call.axis(0)
    lengths = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.ndim != x.ndim or any(n > most for at, (n, most) in lengths if at != axis):
        raise IndexError(f"indices {indices.shape} don't fit data {x.shape}")
    require_within(indices, x.shape[axis], axis)


def _require_tuples_within(call: Call, batch_axes: int = 0) -> None:
    x, indices = call.operand(0), call.operand(1)
    batches = zip(indices.shape[:batch_axes], x.shape, strict=False)
    if batch_axes + indices.shape[-1] > x.ndim or any(n > most for n, most in batches):
        raise IndexError(f"indices {indices.shape} don't fit data {x.shape}")
    for axis, column in enumerate(call.xp.moveaxis(indices, -1, 0), batch_axes):
        require_within(column, x.shape[axis], axis)


@KERNELS.rule("Gather")
def _gather(call: Call) -> Array:
    x, indices, axis = call.operand(0), call.operand(1), call.axis(0)
    if indices.ndim == 0 and -x.shape[axis] <= (index := indices.item()) < x.shape[axis]:
        return x[(*along(axis, index), ...)]
    require_within(indices, x.shape[axis], axis)
    out = call.out(0, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    # numpy's default mode would fill a second array first. CuPy has no modes.
    return x.take(indices, axis, out, **({"mode": "wrap"} if call.xp is np else {}))


@KERNELS.rule("GatherElements")
def _gather_elements(call: Call) -> Array:
    _require_elements_within(call)
    x = call.operand(0)
    out = call.out(0, call.operand(1).shape, x.dtype)
    return filled(call, out, lambda tile: x[_element_index(call, tile)])


@KERNELS.rule("GatherND")
def _gather_nd(call: Call) -> Array:
    x, indices, batch_axes = call.operand(0), call.operand(1), call.attr("batch_dims", 0)
    _require_tuples_within(call, batch_axes)
    lead = indices.ndim - 1
    out = call.out(0, (*indices.shape[:-1], *x.shape[batch_axes + indices.shape[-1] :]), x.dtype)
    for tile in tiles(call, out.shape):
        batches = _positions(call, tile[:lead])[:batch_axes]
        out[tile] = x[*batches, *call.xp.moveaxis(indices[tile[:lead]], -1, 0), *tile[lead:]]
    return out


@KERNELS.rule("Scatter", "ScatterElements")
def _scatter_elements(call: Call) -> Array:
    _require_elements_within(call)
    everything = tuple(slice(0, length) for length in call.operand(1).shape)
    return _scattered(call, _element_index(call, everything))


@KERNELS.rule("ScatterND")
def _scatter_nd(call: Call) -> Array:
    _require_tuples_within(call)
    return _scattered(call, tuple(call.xp.moveaxis(call.operand(1), -1, 0)))


def _element_index(call: Call, tile: Tile) -> tuple[Any, ...]:
    """Each element's own position, but for the index that it holds along the axis."""
    index = _positions(call, tile)
    index[call.axis(0)] = call.operand(1)[tile]
    return tuple(index)


def _positions(call: Call, tile: Tile) -> list[Array]:
    return list(call.xp.ix_(*(call.xp.arange(cut.start, cut.stop) for cut in tile)))


def _scattered(call: Call, index: tuple[Any, ...]) -> Array:
    x, updates, reduction = call.operand(0), call.operand(2), call.attr("reduction", "none")
    if reduction not in ("none", *_REDUCTIONS):
        raise Unsupported
    out = call.out(0, x.shape, x.dtype)
    out[...] = x
    if reduction == "none":
        out[index] = updates
    elif call.xp is np:
        getattr(np, _REDUCTIONS[reduction]).at(out, index, updates)
    else:
        _combine_at(call, getattr(call.xp, _REDUCTIONS[reduction]), out, index, updates)
    return out


def _combine_at(
    call: Call, combine: Any, out: Array, index: tuple[Array, ...], updates: Array
) -> None:
    """`combine.at`, which CuPy has only for the operators and types that CUDA has atomics for.

    Those ignore NaN and add in any order. Sorting the updates by their row of `out`, and reducing
    each run of them, gives the same answer every time.
    """
    xp, indexed, rest = call.xp, out.shape[: len(index)], out.shape[len(index) :]
    rows = xp.zeros(np.broadcast_shapes(*(at.shape for at in index)), np.int64)
    for at, length in zip(index, indexed, strict=True):
        rows = rows * length + xp.where(at < 0, at + length, at)
    source = xp.broadcast_to(updates, (*rows.shape, *rest)).reshape(rows.size, math.prod(rest))
    target, rows = out.reshape(math.prod(indexed), math.prod(rest)), rows.reshape(-1)
    for cut, columns in tiles(call, source.shape):
        order = xp.argsort(rows[cut], kind="stable")
        keys, terms = rows[cut][order], widened(source[cut, columns][order])
        keys, totals = _reduced_by_key(xp, combine, keys, terms)
        target[keys, columns] = combine(target[keys, columns], totals)


def _reduced_by_key(xp: Any, combine: Any, keys: Array, terms: Array) -> tuple[Array, Array]:
    """A segmented scan, in place. Each pass doubles how many of its run's terms a row holds."""
    reach = 1
    while reach < len(keys) and (is_same := keys[reach:] == keys[:-reach]).any():
        xp.copyto(terms[reach:], combine(terms[:-reach], terms[reach:]), where=is_same[:, None])
        reach *= 2
    is_last = xp.ones(len(keys), np.bool_)
    is_last[:-1] = keys[:-1] != keys[1:]
    return keys[is_last], terms[is_last]


@KERNELS.rule("OneHot")
def _one_hot(call: Call) -> Array:
    xp, indices, values = call.xp, call.operand(0).astype(np.int64), call.operand(2)
    depth, axis = int(call.operand(1).item()), call.attr("axis", -1) % (indices.ndim + 1)
    out = call.out(0, (*indices.shape[:axis], depth, *indices.shape[axis:]), values.dtype)
    out[...] = values[0]
    rows = xp.moveaxis(out, axis, -1)[None]
    found = xp.nonzero(((-depth <= indices) & (indices < depth))[None])
    rows[(*found, indices[None][found])] = values[1]
    return out


@KERNELS.rule("NonZero")
def _non_zero(call: Call) -> Array:
    xp = call.xp
    return xp.stack(xp.nonzero(xp.atleast_1d(call.operand(0)))).astype(np.int64, copy=False)
