"""Decomposes operators that no axis rule can split into operators that one can.

Each function gives the values that replace the node's outputs, or raises `Blocked`.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.symbolic.dims import floor_div
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.rules.attention import MASK, PAST_KEY, SCORE_SETTINGS, is_positionless
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor

_SWAP_HEADS_AND_ROWS = [0, 2, 1, 3]

_ROWS = 2


def decompose_norm(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """An InstanceNormalization becomes two statistics and an elementwise step.

    As one operator it needs all of time or space at once, and so keeps the largest tensor of a
    waveform or image encoder whole. The statistics are small results that loops of their own can
    compute, and the rest splits like any activation function.
    """
    require(op.dtype() == ir.DataType.FLOAT and op.out)
    x, scale, bias = map(op.input, range(3))
    whole = build.sizes[x]
    axes = range(2, len(whole.shape))
    ones = (ONE,) * len(axes)
    statistic = Tensor(whole.dtype, whole.shape[:2] + ones)
    per_channel = Tensor(whole.dtype, whole.shape[1:2] + ones)
    epsilon = build.constant(np.array(op.attr("epsilon", 1e-5), np.float32))

    mean = build.with_axes("ReduceMean", x, axes, statistic)
    deviation = build.op("Sub", x, mean, like=whole)
    squares = build.op("Mul", deviation, deviation, like=whole)
    variance = build.with_axes("ReduceMean", squares, axes, statistic)
    spread = build.op("Sqrt", build.op("Add", variance, epsilon, like=statistic), like=statistic)
    scale, bias = (
        build.with_axes("Unsqueeze", value, [axis - 1 for axis in axes], per_channel)
        for value in (scale, bias)
    )
    gain = build.op("Div", scale, spread, like=statistic)
    scaled = build.op("Mul", deviation, gain, like=whole)
    return {op.node.outputs[0]: build.op("Add", scaled, bias, like=whole)}


_KEY_LENGTHS, _SCORES = 6, 3


def decompose_attention(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Moves all that ties an Attention's heads or query rows together out of the node.

    What is left has heads on an axis of their own, no cache and no `is_causal`. The cache becomes a
    Concat, and the causal mask a comparison of row and column numbers, which splits like any other.
    """
    node, packed, causal = op.node, len(op.out) == 3, op.attr("is_causal", 0)
    require(packed or causal or op.has(PAST_KEY) or op.gives(1) or op.gives(2))
    require(is_positionless(op, but="is_causal"))
    require(not op.has(_KEY_LENGTHS) and not op.gives(_SCORES))
    query = _by_head(build, op, 0, "q_num_heads")
    key, value = (_with_past(build, op, position) for position in (1, 2))
    mask = op.input(MASK) if op.has(MASK) else None
    if causal:
        past = build.length(op.input(PAST_KEY), 2) if op.has(PAST_KEY) else 0
        visible = _visible(build, query, key, past)
        mask = visible if mask is None else _masked_too(build, op, visible, build.length(key, 2))
    like = build.sizes[query].along(3, build.sizes[value].shape[3])
    settings = {name: op.attr(name) for name in SCORE_SETTINGS if name in node.attributes}
    result = build.op("Attention", query, key, value, mask, like=like, **settings)
    if packed:
        rows = _swapped(build, result)
        width = build.mul(build.length(rows, 2), build.length(rows, 3))
        result = build.op("Reshape", rows, build.ints(0, 0, width), like=op.sizes[node.outputs[0]])
    presents = {node.outputs[p]: new for p, new in ((1, key), (2, value)) if op.gives(p)}
    return {node.outputs[0]: result, **presents}


def _by_head(build: SizedBuilder, op: Op, position: int, count: str) -> ir.Value:
    """The input at `position`, as [batch, heads, rows, features]."""
    if len(op.shape(position)) == 4:
        return op.input(position)
    (batch, rows, width), heads = op.shape(position), op.attr(count)
    features = replace(width, dim=floor_div(width.dim, heads), size=width.size // heads)
    like = Tensor(op.dtype(position), (batch, rows, Extent.of(heads), features))
    shape = build.ints(0, 0, heads, build.div(build.length(op.input(position), 2), heads))
    return _swapped(build, build.op("Reshape", op.input(position), shape, like=like))


def _swapped(build: SizedBuilder, x: ir.Value) -> ir.Value:
    tensor = build.sizes[x]
    like = Tensor(tensor.dtype, tuple(tensor.shape[axis] for axis in _SWAP_HEADS_AND_ROWS))
    return build.op("Transpose", x, like=like, perm=_SWAP_HEADS_AND_ROWS)


def _with_past(build: SizedBuilder, op: Op, position: int) -> ir.Value:
    new, past = _by_head(build, op, position, "kv_num_heads"), PAST_KEY + position - 1
    if not op.has(past):
        return new
    tensor = build.sizes[new]
    like = tensor.along(2, op.shape(past)[2] + tensor.shape[2])
    return build.op("Concat", op.input(past), new, like=like, axis=2)


def _visible(build: SizedBuilder, query: ir.Value, key: ir.Value, past: Index) -> ir.Value:
    rows, columns = (build.sizes[x].shape[2] for x in (query, key))
    own = build.count(past, build.add(past, build.length(query, 2)), rows)
    own = build.with_axes("Unsqueeze", own, [1], Tensor(ir.DataType.INT64, (rows, ONE)))
    seen = build.count(0, build.length(key, 2), columns)
    return build.op("GreaterOrEqual", own, seen, like=Tensor(ir.DataType.BOOL, (rows, columns)))


def _masked_too(build: SizedBuilder, op: Op, visible: ir.Value, keys: Index) -> ir.Value:
    """The operator pads a mask that is shorter than the keys, and that now has to come first."""
    scores, shape, dtype = build.sizes[visible].shape, op.shape(MASK), op.dtype(MASK)
    require(shape and (dtype == ir.DataType.BOOL or dtype.is_floating_point()))
    mask, like = op.input(MASK), Tensor(dtype, (*shape[:-2], *scores))
    never = build.constant(np.array(False if dtype == ir.DataType.BOOL else -np.inf, dtype.numpy()))
    if shape[-1] != scores[-1]:
        missing = build.sub(keys, build.length(mask, len(shape) - 1))
        padded = Tensor(dtype, (*shape[:-1], scores[-1]))
        mask = build.op("Pad", mask, build.ints(0, missing), never, build.ints(-1), like=padded)
    if dtype == ir.DataType.BOOL:
        return build.op("And", visible, mask, like=like)
    return build.op("Where", visible, mask, never, like=like)


_SCALES, _SIZES = 2, 3
_FLOAT, _INT = ir.DataType.FLOAT, ir.DataType.INT64


def decompose_resize(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Each row of a corner-aligned linear Resize becomes a blend of two gathered rows.

    Its grid depends on the whole length, so no strip of the input can be resized alone. Gathered by
    number from the whole (and smaller) input, the output's rows can be made in any pieces.
    """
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


def _blend(build: SizedBuilder, x: ir.Value, rows: Index, extent: Extent) -> ir.Value:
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
