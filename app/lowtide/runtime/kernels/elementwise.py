"""Elementwise operators, one node at a time."""

from collections.abc import Sequence

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable
from lowtide.runtime.kernels.formulas import FORMULAS, UFUNCS, result_type
from lowtide.runtime.kernels.tiles import TILE_ELEMENTS, part, tiles
from lowtide.runtime.kernels.working import is_tuned, staged, stand_in

KERNELS = KernelTable()


@KERNELS.rule(*FORMULAS)
def _elementwise(call: Call) -> Array:
    dtype = result_type(call, [None if x is None else x.dtype for x in call.inputs])
    operands = list(call.inputs)
    if call.node.op_type == "CastLike":
        operands[1] = operands[0]
    out = call.out(0, common_shape(operands), dtype)
    if out.size <= TILE_ELEMENTS or _needs_no_temporary(call, out):
        apply(call, out, [_typed_as(out, x) for x in operands])
    else:
        for tile in tiles(call, out.shape):
            apply(call, out[tile], [part(x, tile) for x in operands])
    return out


def _typed_as(out: Array, x: Array | None) -> Array | None:
    """numpy copies an operand that lies under the result, unless their dtypes are one object."""
    if x is None or x.dtype is out.dtype or x.dtype != out.dtype or x.dtype.kind not in "fiu":
        return x
    return x.view(out.dtype)


def _needs_no_temporary(call: Call, out: Array) -> bool:
    if call.node.op_type in ("Clip", "Erf", "Relu"):
        return is_tuned(call.operand(0))
    return call.node.op_type in UFUNCS and out.itemsize >= 4


def common_shape(operands: Sequence[Array | None]) -> tuple[int, ...]:
    shapes = {x.shape for x in operands if x is not None}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def apply(call: Call, out: Array, operands: Sequence[Array | None]) -> None:
    """Run the node's formula on one tile."""
    top = call.space.top
    place = stand_in(call, out) if out.itemsize < 4 else out
    if place is not out:
        operands = [None if x is None else staged(call, call.xp.asarray(x)) for x in operands]
    result = FORMULAS[call.node.op_type](call, place, *operands)
    if result is not out:
        out[...] = result
    call.space.top = top
