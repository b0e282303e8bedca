"""How the trips of a loop hand back their results, and how those become the whole.

Scan needs results of one size, so a short last piece is padded and the excess cut off afterwards.
"""

import math

import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.passes.chunk.builder import Builder, Index
from lowtide.passes.chunk.plan import Loop
from lowtide.passes.chunk.rules.partials import Combine
from lowtide.passes.chunk.sizes import ONE, Tensor
from lowtide.passes.chunk.trip import Trip


def _stacks_as_whole(loop: Loop) -> bool:
    """Single leading rows, stacked, are the result itself: a model's output is not copied."""
    return loop.is_even and loop.step == 1 and loop.region.axis == 0


def stackable(trip: Trip, piece: ir.Value) -> ir.Value:
    build, axis = trip.build, trip.loop.region.axis
    tensor = build.sizes[piece]
    if _stacks_as_whole(trip.loop):
        return build.with_axes("Squeeze", piece, [0], Tensor(tensor.dtype, tensor.shape[1:]))
    if trip.loop.is_even:
        return piece
    rank = len(tensor.shape)
    pads = build.with_entry(
        build.ints(*[0] * 2 * rank), rank + axis, build.sub(trip.step, trip.rows)
    )
    if tensor.dtype != ir.DataType.BOOL:
        return build.op("Pad", piece, pads, like=tensor)
    numbers = Tensor(ir.DataType.UINT8, tensor.shape)  # Pad takes booleans only from opset 13.
    piece = build.op("Cast", piece, like=numbers, to=numbers.dtype)
    padded = build.op("Pad", piece, pads, like=numbers)
    return build.op("Cast", padded, like=tensor, to=tensor.dtype)


def joined(trip: Trip, stack: ir.Value, whole: Tensor) -> ir.Value:
    """[trips, ..., step, ...] as [..., length, ...]."""
    if _stacks_as_whole(trip.loop):
        return stack
    build, axis = trip.outer, trip.loop.region.axis
    rank, extents = len(whole.shape), build.sizes[stack].shape
    each = trip.step if trip.holds is None else build.length(stack, axis + 1)
    rows = build.mul(build.length(stack, 0), each)
    leading = whole.shape[:axis]
    if not all(e.fixed for e in leading) or math.prod(e.size for e in leading) != 1:
        perm = [*range(1, axis + 1), 0, *range(axis + 1, rank + 1)]
        moved = Tensor(whole.dtype, tuple(extents[own] for own in perm))
        stack = build.op("Transpose", stack, like=moved, perm=perm)
    rejoined = _merged(build, stack, axis, rows, whole)
    if trip.loop.is_even:
        return rejoined
    return build.slice(rejoined, axis, 0, build.select(trip.holds, trip.length, FAR), whole)


def _merged(build: Builder, stack: ir.Value, axis: int, rows: Index, whole: Tensor) -> ir.Value:
    """Two axes as one. Sizes that vary are copied in place, which also holds if they are 0."""
    before, after = whole.shape[:axis], whole.shape[axis + 1 :]
    if isinstance(rows, int) and all(extent.fixed and extent.size for extent in (*before, *after)):
        shape = build.with_entry(build.ints(*whole.info.shape), axis, rows)
        return build.op("Reshape", stack, shape, like=whole)
    sizes = [extent.size if extent.fixed else 0 for extent in whole.shape]
    shape = build.with_entry(build.ints(*sizes[:axis], 1, *sizes[axis:]), axis + 1, rows)
    like = Tensor(whole.dtype, (*before, ONE, whole.shape[axis], *after))
    reshaped = build.op("Reshape", stack, shape, like=like)
    return build.with_axes("Squeeze", reshaped, [axis], whole)


def weighted(trip: Trip, partial: ir.Value, combine: Combine) -> ir.Value:
    """A partial mean counts for its share of the rows."""
    if combine != "mean":
        return partial
    build, tensor = trip.build, trip.build.sizes[partial]
    number = Tensor(tensor.dtype, ())
    rows, length = (
        build.op("Cast", build.scalar(index), like=number, to=tensor.dtype)
        for index in (trip.rows, trip.length)
    )
    return build.op("Mul", partial, build.op("Div", rows, length, like=number), like=tensor)


def combined(trip: Trip, stack: ir.Value, whole: Tensor, combine: Combine) -> ir.Value:
    op_type = "ReduceSum" if combine == "mean" else combine
    return trip.outer.with_axes(op_type, stack, [0], whole, keepdims=0)
