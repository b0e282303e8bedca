"""Kernels that find the largest or the smallest elements along an axis."""

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable
from lowtide.runtime.kernels.reductions import reduced_output
from lowtide.runtime.kernels.tiles import part, tiles
from lowtide.runtime.kernels.working import widened

KERNELS = KernelTable()


@KERNELS.rule("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Array:
    x = call.operand(0)
    axis = call.axis(0)
    out, kept = reduced_output(call, x.shape, [axis], np.int64)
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
