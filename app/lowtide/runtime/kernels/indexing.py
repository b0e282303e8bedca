"""Kernels that read or write elements by their indices, or find indices."""

from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported
from lowtide.runtime.kernels.tiles import Tile, along, filled, tiles

_REDUCTIONS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@KERNELS.rule("Gather")
def _gather(call: Call) -> Array:
    x, indices, axis = call.operand(0), call.operand(1), call.axis(0)
    if indices.ndim == 0:
        return x[(*along(axis, indices.item()), ...)]
    size = x.shape[axis]
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise IndexError(f"an index is outside the {size} entries of axis {axis}")
    out = call.out(0, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    # numpy's default mode would fill a second array first. CuPy always wraps.
    return x.take(indices, axis, out, **({"mode": "wrap"} if call.xp is np else {}))


@KERNELS.rule("GatherElements")
def _gather_elements(call: Call) -> Array:
    x = call.operand(0)
    out = call.out(0, call.operand(1).shape, x.dtype)
    return filled(call, out, lambda tile: x[_element_index(call, tile)])


@KERNELS.rule("GatherND")
def _gather_nd(call: Call) -> Array:
    x, indices, batch_axes = call.operand(0), call.operand(1), call.attr("batch_dims", 0)
    lead = indices.ndim - 1
    out = call.out(0, (*indices.shape[:-1], *x.shape[batch_axes + indices.shape[-1] :]), x.dtype)
    for tile in tiles(call, out.shape):
        batches = _positions(call, tile[:lead])[:batch_axes]
        out[tile] = x[*batches, *call.xp.moveaxis(indices[tile[:lead]], -1, 0), *tile[lead:]]
    return out


@KERNELS.rule("Scatter", "ScatterElements")
def _scatter_elements(call: Call) -> Array:
    everything = tuple(slice(0, length) for length in call.operand(1).shape)
    return _scattered(call, _element_index(call, everything))


@KERNELS.rule("ScatterND")
def _scatter_nd(call: Call) -> Array:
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
    else:
        getattr(call.xp, _REDUCTIONS[reduction]).at(out, index, updates)
    return out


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
