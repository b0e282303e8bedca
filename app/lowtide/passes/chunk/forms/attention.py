"""Moves all that ties an Attention's heads or query rows together out of the node.

What is left has heads on an axis of their own, no cache and no `is_causal`. The cache is a Concat,
and the causal mask a comparison of row and column numbers, which splits like any other.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.symbolic.dims import floor_div
from lowtide.passes.chunk.builder import Builder, Index
from lowtide.passes.chunk.rules.attention import MASK, PAST_KEY, SCORE_SETTINGS, is_positionless
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor

_SWAP_HEADS_AND_ROWS = [0, 2, 1, 3]
_KEY_LENGTHS, _SCORES = 6, 3


def plain_attention(build: Builder, op: Op) -> dict[ir.Value, ir.Value]:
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


def _by_head(build: Builder, op: Op, position: int, count: str) -> ir.Value:
    """As [batch, heads, rows, features]."""
    if len(op.shape(position)) == 4:
        return op.input(position)
    (batch, rows, width), heads = op.shape(position), op.attr(count)
    features = replace(width, dim=floor_div(width.dim, heads), size=width.size // heads)
    like = Tensor(op.dtype(position), (batch, rows, Extent.of(heads), features))
    shape = build.ints(0, 0, heads, build.div(build.length(op.input(position), 2), heads))
    return _swapped(build, build.op("Reshape", op.input(position), shape, like=like))


def _swapped(build: Builder, x: ir.Value) -> ir.Value:
    tensor = build.sizes[x]
    like = Tensor(tensor.dtype, tuple(tensor.shape[axis] for axis in _SWAP_HEADS_AND_ROWS))
    return build.op("Transpose", x, like=like, perm=_SWAP_HEADS_AND_ROWS)


def _with_past(build: Builder, op: Op, position: int) -> ir.Value:
    new, past = _by_head(build, op, position, "kv_num_heads"), PAST_KEY + position - 1
    if not op.has(past):
        return new
    tensor = build.sizes[new]
    like = tensor.along(2, op.shape(past)[2] + tensor.shape[2])
    return build.op("Concat", op.input(past), new, like=like, axis=2)


def _visible(build: Builder, query: ir.Value, key: ir.Value, past: Index) -> ir.Value:
    rows, columns = (build.sizes[x].shape[2] for x in (query, key))
    own = build.count(past, build.add(past, build.length(query, 2)), rows)
    own = build.with_axes("Unsqueeze", own, [1], Tensor(ir.DataType.INT64, (rows, ONE)))
    seen = build.count(0, build.length(key, 2), columns)
    return build.op("GreaterOrEqual", own, seen, like=Tensor(ir.DataType.BOOL, (rows, columns)))


def _masked_too(build: Builder, op: Op, visible: ir.Value, keys: Index) -> ir.Value:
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
