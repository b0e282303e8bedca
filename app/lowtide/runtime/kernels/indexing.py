"""Kernels that read or write elements by their indices, or find indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable, Unsupported
from lowtide.runtime.kernels.layout import along, axis_of, integers

KERNELS = KernelTable()

_REDUCTIONS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@KERNELS.kernel("Gather")
def _gather(call: Call) -> Array:
    x, indices, axis = call.operand(0), call.operand(1), axis_of(call, 0)
    if indices.ndim == 0:
        return x[(*along(axis, indices.item()), ...)]
    size = x.shape[axis]
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise IndexError(f"an index is outside the {size} entries of axis {axis}")
    out = call.out(0, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    # numpy's default mode would fill a second array first. CuPy always wraps.
    return x.take(indices, axis, out, **({"mode": "wrap"} if call.xp is np else {}))


@KERNELS.kernel("GatherElements")
def _gather_elements(call: Call) -> Array:
    return call.operand(0)[_element_index(call)]


@KERNELS.kernel("GatherND")
def _gather_nd(call: Call) -> Array:
    indices, xp = call.operand(1), call.xp
    batches = xp.indices(indices.shape[:-1], sparse=True)[: call.attr("batch_dims", 0)]
    return call.operand(0)[(*batches, *xp.moveaxis(indices, -1, 0), ...)]


@KERNELS.kernel("Scatter", "ScatterElements")
def _scatter_elements(call: Call) -> Array:
    return _scattered(call, _element_index(call))


@KERNELS.kernel("ScatterND")
def _scatter_nd(call: Call) -> Array:
    return _scattered(call, tuple(call.xp.moveaxis(call.operand(1), -1, 0)))


def _element_index(call: Call) -> tuple[Any, ...]:
    """Each element's own position, but for the index that it holds along the axis."""
    indices = call.operand(1)
    index = list(call.xp.indices(indices.shape, sparse=True))
    index[axis_of(call, 0)] = indices
    return tuple(index)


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


@KERNELS.kernel("OneHot")
def _one_hot(call: Call) -> Array:
    xp, indices, values = call.xp, call.operand(0).astype(np.int64), call.operand(2)
    depth, axis = int(call.operand(1).item()), call.attr("axis", -1) % (indices.ndim + 1)
    out = call.out(0, (*indices.shape[:axis], depth, *indices.shape[axis:]), values.dtype)
    out[...] = values[0]
    rows = xp.moveaxis(out, axis, -1)[None]
    found = xp.nonzero(((-depth <= indices) & (indices < depth))[None])
    rows[(*found, indices[None][found])] = values[1]
    return out


@KERNELS.kernel("NonZero")
def _non_zero(call: Call) -> Array:
    xp = call.xp
    return xp.stack(xp.nonzero(xp.atleast_1d(call.operand(0)))).astype(np.int64, copy=False)


@KERNELS.kernel("TopK")
def _top_k(call: Call) -> Sequence[Array]:
    """Of equal elements the earlier wins. Negating would overflow integers, so it flips twice."""
    x, xp, axis = call.operand(0), call.xp, axis_of(call, -1)
    [count] = integers(call, 1) or [call.attr("k")]
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, and axis {axis} has {x.shape[axis]} entries")
    if x.dtype.kind not in "fiu":
        raise Unsupported
    if call.attr("largest", 1):
        ascending = xp.argsort(xp.flip(x, axis), axis, kind="stable")
        indices = x.shape[axis] - 1 - xp.flip(ascending, axis)[along(axis, slice(count))]
    else:
        indices = xp.argsort(x, axis, kind="stable")[along(axis, slice(count))]
    return xp.take_along_axis(x, indices, axis), indices.astype(np.int64, copy=False)


@KERNELS.kernel("CumSum")
def _cumulative_sum(call: Call) -> Array:
    x, xp, axis = call.operand(0), call.xp, int(call.operand(1).item())
    out = call.out(0, x.shape, x.dtype)
    terms, sums = xp.moveaxis(x, axis, 0), xp.moveaxis(out, axis, 0)
    if call.attr("reverse"):
        terms, sums = terms[::-1], sums[::-1]
    if call.attr("exclusive"):
        sums[:1] = 0
        terms, sums = terms[:-1], sums[1:]
    xp.cumsum(terms, 0, x.dtype, sums)
    return out
