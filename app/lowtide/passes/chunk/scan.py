"""Wraps a region in a Scan over the first rows of its chunks, and joins the trips' results.

Scan writes each trip's result straight into one buffer, where Loop would keep them all and copy.
It needs results of one size, so a short last piece is padded and the excess cut off afterwards.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import starmap
from typing import cast

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.symbolic import Guards
from lowtide.passes.chunk.body import Body, State
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.plan import Loop
from lowtide.passes.chunk.region import Region
from lowtide.passes.chunk.rules.reductions import Combine
from lowtide.passes.chunk.sizes import ONE, Extent, Sizes, Tensor
from lowtide.passes.chunk.trip import Trip, whole_length

TRIP_COUNT = "trip_count"
"""Marks the value from which a loop computes its step, so that a rehearsal can set it."""

_LESSER_PIECES = 8
"""A lesser piece may grow until the widest piece at the sample is so many times its size."""

_Axis = tuple[ir.Value, int]


def write_loop(
    build: SizedBuilder, loop: Loop, nodes: list[ir.Node], guards: Guards, holds: ir.Value | None
) -> tuple[ir.Graph, dict[ir.Value, ir.Value]]:
    """`nodes` are the region's, in order. Gives its body, and what replaces the root's outputs."""
    region, sizes = loop.region, build.sizes
    length = _length(build, loop)
    step = loop.step if region.extent.fixed else _step_for_shapes(build, loop, length)
    start = build.value("start")
    sizes[start] = build.vector()
    length, step = build.select(holds, length, 1), build.select(holds, step, 1)
    trip = Trip(loop, build, build.nested(), length, step, start, guards, holds)

    body = Body(trip)
    body.write(nodes)
    outputs = [value for value in region.root.outputs if value.uses() or value.is_graph_output()]
    if region.reduction is None:
        span = region.members[region.root].span
        pieces = [_stackable(trip, body.piece(old, span)) for old in outputs]
        graph, _, stacks = _scan(trip, body.states, pieces)
        new = [_joined(trip, stack, sizes[old]) for old, stack in zip(outputs, stacks, strict=True)]
    elif (combine := region.reduction.combine) == "carry":
        carried = build.value("carried")
        sizes[carried] = sizes[outputs[0]]
        initial = region.root.inputs[0]
        assert initial is not None
        graph, new, _ = _scan(trip, [State(initial, carried, body.partial_result(carried))], [])
    else:
        graph, _, (stack,) = _scan(trip, [], [_weighted(trip, body.partial_result(), combine)])
        new = [_combined(trip, stack, sizes[outputs[0]], combine)]
    return graph, dict(zip(outputs, new, strict=True))


def _scan(
    trip: Trip, states: list[State], stacked: list[ir.Value]
) -> tuple[ir.Graph, list[ir.Value], list[ir.Value]]:
    """The body, the states after the last trip, and the stacks."""
    build, sizes, root = trip.outer, trip.outer.sizes, trip.loop.region.root
    given = [*(state.before for state in states), trip.start]
    results = [*(state.after for state in states), *stacked]
    graph = trip.build.graph("chunk", given, results)
    slices = (node.outputs[0] for node in graph if node.op_type == "Slice")
    for value in (*given, *results, *slices):
        if (tensor := sizes.get(value)) and (tensor.has_proven_rank or value in (*given, *results)):
            _annotate(value, tensor)

    inputs = [*(state.initial for state in states), _starts(trip)]
    name, outputs = f"{root.name}:loop", [build.value("pieces") for _ in results]
    build.node("Scan", *inputs, outputs=outputs, name=name, body=graph, num_scan_inputs=1)
    for output, result in zip(outputs, results, strict=True):
        leading = (trip.count,) if result in stacked else ()
        sizes[output] = Tensor(sizes[result].dtype, leading + sizes[result].shape)
    return graph, outputs[: len(states)], outputs[len(states) :]


def _length(build: SizedBuilder, loop: Loop) -> Index:
    extent = loop.region.extent
    length_source = None if extent.is_constant else loop.region.length_source()
    return whole_length(build, *length_source) if length_source else build.size(extent.dim)


def _step_for_shapes(build: SizedBuilder, loop: Loop, length: Index) -> Index:
    """As many rows as leave the large pieces no larger than they are at the sample's sizes."""
    region = loop.region
    span = region.members[loop.widest].span
    halo = max(int(span.rows(0) / span.cut.scale), 0)

    def rows_within(axes: tuple[_Axis, ...], step: int) -> Index:
        at_sample = math.prod(build.sizes[border].shape[own].size for border, own in axes)
        row = reduce(build.mul, starmap(build.length, axes), cast("Index", 1))
        return build.sub(build.div((step + halo) * at_sample, build.max(row, 1)), halo)

    limits = starmap(rows_within, _steps_by_growth(loop, build.sizes).items())
    longest = build.max(reduce(build.min, limits), loop.least_step)
    rows = build.add(build.max(length, 1), region.lead)
    if isinstance(trips := build.ceil_div(rows, longest), ir.Value):
        trips.meta[TRIP_COUNT] = True
    balanced = build.ceil_div(rows, trips)
    return build.mul(build.ceil_div(balanced, region.granule), region.granule)


def _steps_by_growth(loop: Loop, sizes: Sizes) -> dict[tuple[_Axis, ...], int]:
    """For each way in which rows grow with the inputs, the step that such pieces allow the sample.

    The widest alone would not do: in a batch of short texts, attention's scores are the least part.
    """
    region = loop.region

    def growth(node: ir.Node) -> list[_Axis | None]:
        axis, shape = region.members[node].span.cut.axis, sizes[node.outputs[0]].shape
        varying = (extent for own, extent in enumerate(shape) if own != axis and extent.varies)
        return [next(_axes_growing_with(extent, region, sizes), None) for extent in varying]

    made_bytes = {node: sizes.activation_bytes(node.outputs[0]) for node in region.members}
    steps = {tuple(filter(None, growth(loop.widest))): loop.step}
    for node in sorted(made_bytes, key=made_bytes.__getitem__, reverse=True):
        if made_bytes[node] <= made_bytes[region.root]:
            break
        if not region.members[node].span.cut.elastic and all(axes := growth(node)):
            slack = max(made_bytes[loop.widest] // (_LESSER_PIECES * made_bytes[node]), 1)
            steps.setdefault(tuple(filter(None, axes)), slack * loop.step)
    return steps


def _axes_growing_with(extent: Extent, region: Region, sizes: Sizes) -> Iterator[_Axis]:
    """The borders' axes that grow with `extent`. They can be measured before the loop runs."""
    for value in region.borders:
        if (tensor := sizes.get(value)) and tensor.has_proven_rank:
            axes = enumerate(tensor.shape)
            yield from ((value, axis) for axis, own in axes if own.grows_with(extent))


def _starts(trip: Trip) -> ir.Value:
    build = trip.outer
    first = -trip.loop.region.lead
    if isinstance(trip.length, int) and isinstance(trip.step, int):
        return build.constant(np.arange(first, trip.length, trip.step, dtype=np.int64)[:, None])
    bounds = map(build.scalar, (first, build.max(trip.length, 1), trip.step))
    starts = build.op("Range", *bounds, like=Tensor(ir.DataType.INT64, (trip.count,)))
    return build.with_axes("Unsqueeze", starts, [1], Tensor(ir.DataType.INT64, (trip.count, ONE)))


def _annotate(value: ir.Value, tensor: Tensor) -> None:
    """Runtimes can't infer the shape of a slice with computed bounds, and Scan needs ranks."""
    value.type = ir.TensorType(tensor.dtype)
    value.shape = ir.Shape([extent.size if extent.fixed else None for extent in tensor.shape])


def _stacks_as_whole(loop: Loop) -> bool:
    """Whether the stacked pieces are the result itself, so that it needs no copy."""
    return loop.is_even and loop.step == 1 and loop.region.axis == 0


def _stackable(trip: Trip, piece: ir.Value) -> ir.Value:
    """The piece in the shape that every trip gives, which pads a short first or last one."""
    build, axis = trip.build, trip.loop.region.axis
    tensor = build.sizes[piece]
    if _stacks_as_whole(trip.loop):
        return build.with_axes("Squeeze", piece, [0], Tensor(tensor.dtype, tensor.shape[1:]))
    if trip.loop.is_even:
        return piece
    missing = build.sub(trip.step, trip.rows)
    early = build.max(build.sub(0, trip.start), 0) if trip.loop.region.lead else 0
    front = early and build.min(early, missing)
    pads = front, build.sub(missing, front)
    if tensor.dtype != ir.DataType.BOOL:
        return build.padded(piece, axis, *pads, tensor)
    numbers = Tensor(ir.DataType.UINT8, tensor.shape)  # Pad takes booleans only from opset 13.
    piece = build.op("Cast", piece, like=numbers, to=numbers.dtype)
    return build.op("Cast", build.padded(piece, axis, *pads, numbers), like=tensor, to=tensor.dtype)


def _joined(trip: Trip, stack: ir.Value, whole: Tensor) -> ir.Value:
    """Reshapes stacked pieces from [trips, ..., step, ...] to [..., length, ...]."""
    if _stacks_as_whole(trip.loop):
        return stack
    build, axis, lead = trip.outer, trip.loop.region.axis, trip.loop.region.lead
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
    stop = build.select(trip.holds, build.add(trip.length, lead), FAR)
    return build.slice(rejoined, axis, lead, stop, whole)


def _merged(
    build: SizedBuilder, stack: ir.Value, axis: int, rows: Index, whole: Tensor
) -> ir.Value:
    """Merges `axis` with the next. Sizes that vary are copied in place, which also holds for 0."""
    before, after = whole.shape[:axis], whole.shape[axis + 1 :]
    if isinstance(rows, int) and all(extent.fixed and extent.size for extent in (*before, *after)):
        shape = build.with_entry(build.ints(*whole.info.shape), axis, rows)
        return build.op("Reshape", stack, shape, like=whole)
    sizes = [extent.size if extent.fixed else 0 for extent in whole.shape]
    shape = build.with_entry(build.ints(*sizes[:axis], 1, *sizes[axis:]), axis + 1, rows)
    like = Tensor(whole.dtype, (*before, ONE, whole.shape[axis], *after))
    reshaped = build.op("Reshape", stack, shape, like=like)
    return build.with_axes("Squeeze", reshaped, [axis], whole)


def _weighted(trip: Trip, partial: ir.Value, combine: Combine) -> ir.Value:
    """Scales a partial mean by its share of the rows."""
    if combine != "mean":
        return partial
    build, tensor = trip.build, trip.build.sizes[partial]
    number = Tensor(tensor.dtype, ())
    rows, length = (
        build.op("Cast", build.scalar(index), like=number, to=tensor.dtype)
        for index in (trip.rows, trip.length)
    )
    return build.op("Mul", partial, build.op("Div", rows, length, like=number), like=tensor)


def _combined(trip: Trip, stack: ir.Value, whole: Tensor, combine: Combine) -> ir.Value:
    op_type = "ReduceSum" if combine == "mean" else combine
    return trip.outer.with_axes(op_type, stack, [0], whole, keepdims=0)
