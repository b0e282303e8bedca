"""Wraps a region in a Scan, and joins the pieces that it stacks.

Scan writes each trip's output straight into one buffer, where Loop would keep them all and then
copy. It needs pieces of one size, so a short last piece is padded and the excess cut off after.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowtide.passes.chunk.body import Body
from lowtide.passes.chunk.builder import Builder, Index
from lowtide.passes.chunk.plan import Loop
from lowtide.passes.chunk.sizes import Extent, Tensor
from lowtide.passes.chunk.trip import Trip, whole_length


@dataclass(frozen=True)
class Written:
    body: ir.Graph
    results: dict[ir.Value, ir.Value]
    """For each output of the root, the value that takes its place."""


def write_loop(build: Builder, loop: Loop, position: Mapping[ir.Node, int]) -> Written:
    """Add the nodes that stand in for the region's root to `build`."""
    region, sizes = loop.region, build.sizes
    length = _length(build, loop)
    step = loop.step if region.extent.fixed else _step_for_shapes(build, loop, length)
    start = ir.Value(name=build.names.like("start"))
    sizes[start] = build.vector()
    trip = Trip(loop, build, build.nested(), length, step, start)

    body = Body(trip)
    body.write(sorted([*region.members, *region.whole], key=position.__getitem__))
    outputs = [value for value in region.root.outputs if value.uses() or value.is_graph_output()]
    span = region.members[region.root].span
    pieces = [_stackable(trip, body.piece(value, span)) for value in outputs]
    graph = ir.Graph([start], pieces, nodes=trip.build.nodes, name=build.names.like("chunk"))
    for value in (start, *pieces, *(n.outputs[0] for n in graph if n.op_type == "Slice")):
        _annotate(value, sizes[value])

    attributes: dict[str, ir.Graph | int] = {"body": graph, "num_scan_inputs": 1}
    scan = ir.node("Scan", [_starts(trip)], attributes, num_outputs=len(pieces))
    scan.name = region.root.name
    build.add_node(scan, [value.name for value in outputs])
    trips = Extent((loop.trips,) * sizes.probes, region.extent.fixed)
    for stack, piece in zip(scan.outputs, pieces, strict=True):
        sizes[stack] = Tensor(sizes[piece].dtype, (trips, *sizes[piece].shape))
    stacks = zip(outputs, scan.outputs, strict=True)
    return Written(graph, {old: _joined(trip, stack, sizes[old]) for old, stack in stacks})


def _length(build: Builder, loop: Loop) -> Index:
    yardstick = None if loop.region.extent.fixed else loop.region.yardstick()
    return whole_length(build, *yardstick) if yardstick else loop.region.extent.size


def _step_for_shapes(build: Builder, loop: Loop, length: Index) -> Index:
    """As many rows as make the widest piece as large as it is at the sample's sizes."""
    region = loop.region
    axis = region.members[loop.widest].span.cut.axis
    shape = build.sizes[loop.widest.outputs[0]].shape
    borders = [(value, tensor) for value in region.borders if (tensor := build.sizes.get(value))]
    at_sample = loop.step
    row: Index = 1
    for extent in (extent for own, extent in enumerate(shape) if own != axis and extent.varies):
        like = ((v, a) for v, t in borders for a, other in enumerate(t.shape) if other.over(extent))
        if found := next(like, None):
            at_sample *= build.sizes[found[0]].shape[found[1]].size
            row = build.mul(row, build.length(*found))
    longest = build.max(build.div(at_sample, build.max(row, 1)), loop.least_step)
    rows = build.max(length, 1)
    balanced = build.ceil_div(rows, build.ceil_div(rows, longest))
    return build.mul(build.ceil_div(balanced, region.granule), region.granule)


def _starts(trip: Trip) -> ir.Value:
    build = trip.outer
    if isinstance(trip.length, int) and isinstance(trip.step, int):
        return build.constant(np.arange(0, trip.length, trip.step, dtype=np.int64)[:, None])
    bounds = map(build.scalar, (0, build.max(trip.length, 1), trip.step))
    starts = build.op("Range", *bounds, like=build.vector(trip.loop.trips))
    column = Tensor(ir.DataType.INT64, (*build.sizes[starts].shape, build.sizes.extent(1)))
    return build.with_axes("Unsqueeze", starts, [1], column)


def _stacks_as_whole(loop: Loop) -> bool:
    """Single leading rows, stacked, are the result itself: a model's output is not copied."""
    return loop.is_even and loop.step == 1 and loop.region.axis == 0


def _stackable(trip: Trip, piece: ir.Value) -> ir.Value:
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
    return build.op("Pad", piece, pads, like=tensor)


def _joined(trip: Trip, stack: ir.Value, whole: Tensor) -> ir.Value:
    """[trips, ..., step, ...] as [..., length, ...]."""
    if _stacks_as_whole(trip.loop):
        return stack
    build, axis = trip.outer, trip.loop.region.axis
    rank, extents = len(whole.shape), build.sizes[stack].shape
    if all(extent.fixed for own, extent in enumerate(whole.shape) if own != axis):
        shape = build.ints(*whole.fact.shape)
    else:
        piece_axes = build.ints(*range(1, rank + 1))
        shape = build.small("Gather", build.shape(stack), piece_axes, length=rank)
    rows = build.mul(build.length(stack, 0), trip.step)
    leading = whole.shape[:axis]
    if not all(e.fixed for e in leading) or math.prod(e.size for e in leading) > 1:
        perm = [*range(1, axis + 1), 0, *range(axis + 1, rank + 1)]
        moved = Tensor(whole.dtype, tuple(extents[own] for own in perm))
        stack = build.op("Transpose", stack, like=moved, perm=perm)
    joined = build.op("Reshape", stack, build.with_entry(shape, axis, rows), like=whole)
    return joined if trip.loop.is_even else build.slice(joined, axis, 0, trip.length, whole)


def _annotate(value: ir.Value, tensor: Tensor) -> None:
    """Runtimes can't infer the shape of a slice with computed bounds, and Scan needs ranks."""
    value.type = ir.TensorType(tensor.dtype)
    value.shape = ir.Shape([extent.size if extent.fixed else None for extent in tensor.shape])
