"""Writes the rows of a corner-aligned linear Resize out, as a blend of two gathered rows.

Its grid depends on the whole length, so no strip of the input can be resized alone. Gathered by
number from the whole (and smaller) input, the output's rows can be made in any pieces.
"""

import numpy as np
import onnx_ir as ir

from lowtide.passes.chunk.builder import Builder, Index
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor

_ROWS = 2
_SCALES, _SIZES = 2, 3
_FLOAT, _INT = ir.DataType.FLOAT, ir.DataType.INT64


def blended_rows(build: Builder, op: Op) -> dict[ir.Value, ir.Value]:
    require(op.attr("mode") == "linear" and op.dtype() == _FLOAT and len(op.out) > _ROWS)
    require(op.attr("coordinate_transformation_mode") == "align_corners")
    require(not op.attr("antialias", 0) and not op.attr("axes"))
    require(op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")
    require(op.out[_ROWS].size > op.shape()[_ROWS].size)
    inputs = list(op.node.inputs)
    if op.has(_SIZES) and op.count(_SIZES):
        rows = build.entry(op.input(_SIZES), _ROWS)
    else:
        scales = op.data(_SCALES).copy()
        require(scales[_ROWS] % 1 == 0)
        rows = build.mul(build.length(op.input(0), _ROWS), int(scales[_ROWS]))
        scales[_ROWS] = 1
        inputs[_SCALES] = build.constant(scales)
    inputs[0] = _blend(build, op.input(0), rows, op.out[_ROWS])
    old = op.node.outputs[0]
    return {old: build.op("Resize", *inputs, like=op.sizes[old], **op.node.attributes)}


def _blend(build: Builder, x: ir.Value, rows: Index, extent: Extent) -> ir.Value:
    """Row r lies at r * (last given) / (last made): integers give its neighbours exactly."""
    numbers, shares = Tensor(_INT, (extent,)), Tensor(_FLOAT, (extent,))
    last = build.sub(build.length(x, _ROWS), 1)
    gaps = build.max(build.sub(rows, 1), 1)
    place = build.op("Mul", build.count(0, rows, extent), build.ints(last), like=numbers)
    rounded_up = build.op("Add", place, build.ints(build.sub(gaps, 1)), like=numbers)
    lower, upper = (build.op("Div", p, build.ints(gaps), like=numbers) for p in (place, rounded_up))
    left_over = build.op("Mod", place, build.ints(gaps), like=numbers)
    share = build.op(
        "Div",
        build.op("Cast", left_over, like=shares, to=_FLOAT),
        build.op("Cast", build.ints(gaps), like=build.vector(dtype=_FLOAT), to=_FLOAT),
        like=shares,
    )
    blended = build.sizes[x].along(_ROWS, extent)
    column = Tensor(_FLOAT, (extent, *[ONE] * (len(blended.shape) - _ROWS - 1)))
    if trailing := range(1, len(column.shape)):
        share = build.with_axes("Unsqueeze", share, trailing, column)
    rest = build.op("Sub", build.constant(np.array(1, np.float32)), share, like=column)
    parts = (
        build.op("Mul", build.op("Gather", x, row, like=blended, axis=_ROWS), weight, like=blended)
        for row, weight in ((lower, rest), (upper, share))
    )
    return build.op("Add", *parts, like=blended)
