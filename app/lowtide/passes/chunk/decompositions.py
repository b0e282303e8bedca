"""Decomposes operators that no axis rule can split into operators that one can.

Each function gives the values that replace the node's outputs, or raises `Blocked`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.symbolic.dims import floor_div
from lowtide.graph.onnx.traits import MICROSOFT
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.rules.attention import MASK, PAST_KEY, SCORE_SETTINGS, is_positionless
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor

_SWAP_HEADS_AND_ROWS = [0, 2, 1, 3]

_ROWS = 2
_FLOAT, _INT = ir.DataType.FLOAT, ir.DataType.INT64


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
    query = _by_head(build, op.input(0), op.attr("q_num_heads"))
    key, value = (
        _with_past(build, op.input(new), _given(op, past), op.attr("kv_num_heads"))
        for new, past in ((1, PAST_KEY), (2, PAST_KEY + 1))
    )
    mask = _given(op, MASK)
    if causal:
        past = build.length(op.input(PAST_KEY), 2) if op.has(PAST_KEY) else 0
        queries, keys = ((build.length(x, 2), build.sizes[x].shape[2]) for x in (query, key))
        visible = _compared(build, "GreaterOrEqual", past, queries, keys)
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


def _given(op: Op, position: int) -> ir.Value | None:
    return op.input(position) if op.has(position) else None


def _by_head(build: SizedBuilder, x: ir.Value, heads: int) -> ir.Value:
    """As [batch, heads, rows, features]."""
    if len((tensor := build.sizes[x]).shape) == 4:
        return x
    batch, rows, width = tensor.shape
    features = replace(width, dim=floor_div(width.dim, heads), size=width.size // heads)
    like = Tensor(tensor.dtype, (batch, rows, Extent.of(heads), features))
    shape = build.ints(0, 0, heads, build.div(build.length(x, 2), heads))
    return _swapped(build, build.op("Reshape", x, shape, like=like))


def _swapped(build: SizedBuilder, x: ir.Value) -> ir.Value:
    tensor = build.sizes[x]
    like = Tensor(tensor.dtype, tuple(tensor.shape[axis] for axis in _SWAP_HEADS_AND_ROWS))
    return build.op("Transpose", x, like=like, perm=_SWAP_HEADS_AND_ROWS)


def _with_past(build: SizedBuilder, new: ir.Value, past: ir.Value | None, heads: int) -> ir.Value:
    new = _by_head(build, new, heads)
    if past is None:
        return new
    tensor = build.sizes[new]
    like = tensor.along(2, build.sizes[past].shape[2] + tensor.shape[2])
    return build.op("Concat", past, new, like=like, axis=2)


_Length = tuple[Index, Extent]


def _compared(
    build: SizedBuilder, op_type: str, past: Index, rows: _Length, columns: _Length
) -> ir.Value:
    """Each query's position against each key's."""
    own = build.count(past, build.add(past, rows[0]), rows[1])
    own = build.with_axes("Unsqueeze", own, [1], Tensor(ir.DataType.INT64, (rows[1], ONE)))
    like = Tensor(ir.DataType.BOOL, (rows[1], columns[1]))
    return build.op(op_type, own, build.count(0, *columns), like=like)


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


_LOWEST = np.finfo(np.float32).min


class _Attending(NamedTuple):
    """The operands of one of onnxruntime's own attentions, after any projection."""

    query: ir.Value
    key: ir.Value
    value: ir.Value
    mask: ir.Value | None
    bias: ir.Value | None
    past_key: ir.Value | None
    past_value: ir.Value | None


def decompose_projected_attention(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """onnxruntime's Attention becomes a MatMul and a MultiHeadAttention.

    Its queries and keys come from one input, so it can't take some tokens' queries and all keys.
    """
    require(op.dtype() == _FLOAT and not op.attr("do_rotary", 0))
    require(not op.attr("past_present_share_buffer", 0))
    widths = op.attr("qkv_hidden_sizes") or [op.count(1, 1) // 3] * 3
    like = op.sizes[op.input(0)].along(2, Extent.of(sum(widths)))
    projected = build.op("MatMul", op.input(0), op.input(1), like=like)
    if op.has(2):
        projected = build.op("Add", projected, op.input(2), like=like)
    query, key, value = _side_by_side(build, projected, widths)
    past_key = past_value = None
    if op.has(4):
        like = Tensor(_FLOAT, op.shape(4)[1:])
        past_key, past_value = (
            build.op("Gather", op.input(4), build.scalar(at), like=like) for at in range(2)
        )
    mask = _key_mask(build, op) if op.has(3) else None
    given = _Attending(query, key, value, mask, _given(op, 5), past_key, past_value)
    result, *cache = _attend(build, op, given)
    if not op.gives(1):
        return {op.node.outputs[0]: result}
    present = op.sizes[op.node.outputs[1]]
    halves = (build.with_axes("Unsqueeze", each, [0], present.along(0, ONE)) for each in cache)
    stacked = build.op("Concat", *halves, like=present, axis=0)
    return {op.node.outputs[0]: result, op.node.outputs[1]: stacked}


def decompose_multi_head_attention(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Moves the cache and the causal mask out of the node, as `decompose_attention` does."""
    require(op.attr("unidirectional", 0) or op.has(6) or op.gives(1))
    require(op.dtype() == _FLOAT and max(op.positions) <= 7 and not op.gives(3))
    require(all(op.has(at) and len(op.shape(at)) == 3 for at in range(3)))
    require(op.shape(0)[1] == op.shape(1)[1])
    require(not op.has(6) or (op.has(7) and op.gives(1) and op.gives(2)))  # Else it is ignored.
    operands = list(map(op.input, range(3)))
    if op.has(3):
        biases = _side_by_side(build, op.input(3), [op.count(at, 2) for at in range(3)])
        pairs = zip(operands, biases, strict=True)
        operands = [build.op("Add", x, bias, like=op.sizes[x]) for x, bias in pairs]
    query, key, value = operands
    given = _Attending(query, key, value, *(_given(op, at) for at in range(4, 8)))
    pairs = zip(op.node.outputs, _attend(build, op, given), strict=False)
    return {old: new for old, new in pairs if old.name}


def _side_by_side(build: SizedBuilder, x: ir.Value, widths: Sequence[int]) -> list[ir.Value]:
    tensor = build.sizes[x]
    last, bounds = len(tensor.shape) - 1, pairwise(accumulate(widths, initial=0))
    return [build.slice(x, last, a, b, tensor.along(last, Extent.of(b - a))) for a, b in bounds]


def _attend(build: SizedBuilder, op: Op, given: _Attending) -> list[ir.Value]:
    """A MultiHeadAttention that splits by query rows. Gives its result, its keys and its values."""
    key, value, bias = given.key, given.value, given.bias
    if given.past_key or any(map(op.gives, (1, 2))):
        key = _with_past(build, key, given.past_key, op.attr("num_heads"))
        value = _with_past(build, value, given.past_value, op.attr("num_heads"))
    if op.attr("unidirectional", 0):
        # The kernel overwrites the mask's value with the lowest float. Their sum must not overflow.
        require(given.mask is None or op.attr("mask_filter_value", 0) > _LOWEST / 2**25)
        bias = _causal_bias(build, op, given, keys=build.sizes[key].shape[-2])
    names = op.node.attributes.keys() & {"mask_filter_value", "num_heads", "scale"}
    result = build.op(
        "MultiHeadAttention",
        *(given.query, key, value, None, given.mask, bias),
        like=op.sizes[op.node.outputs[0]],
        **{name: op.node.attributes[name] for name in sorted(names)},
    )
    build.nodes[-1].domain = MICROSOFT
    return [result, key, value]


def _causal_bias(build: SizedBuilder, op: Op, given: _Attending, keys: Extent) -> ir.Value:
    past, tokens = build.length(given.past_key, 2) if given.past_key else 0, _length(build, op, 1)
    is_later = _compared(build, "Less", past, (tokens, op.out[1]), (build.add(past, tokens), keys))
    like = Tensor(_FLOAT, (ONE, ONE, op.out[1], keys))
    choices = (build.constant(np.full((1,) * 4, each, np.float32)) for each in (_LOWEST, 0))
    causal = build.op("Where", is_later, *choices, like=like)
    if given.bias is None:
        return causal
    return build.op("Add", given.bias, causal, like=build.sizes[given.bias])


def _key_mask(build: SizedBuilder, op: Op) -> ir.Value:
    """An Attention's mask in a form that MultiHeadAttention takes.

    That has no mask with both ends of each example, and does not ignore one of a single column.
    """
    mask, shape = op.input(3), op.shape(3)
    require(shape == op.out[:1] or len(shape) in (2, 3))
    if len(shape) != 2 or (shape[1].fixed and shape[1].size > 1):
        return mask
    past, cached = (
        (build.length(op.input(4), 3), op.shape(4)[3]) if op.has(4) else (0, Extent.of(0))
    )
    flag, one = build.vector(dtype=ir.DataType.BOOL), build.constant(np.ones(1, np.int32))
    is_column = build.op("Equal", build.ints(build.length(mask, 1)), build.ints(1), like=flag)
    mask = build.op("Where", is_column, one, mask, like=op.sizes[mask])
    sizes = build.ints(_length(build, op, 0), build.add(past, _length(build, op, 1)))
    return build.op(
        "Expand", mask, sizes, like=Tensor(op.dtype(3), (op.out[0], cached + op.out[1]))
    )


def _length(build: SizedBuilder, op: Op, axis: int) -> Index:
    """Of the first input. Where the model's inputs have it, no loop must end for it to be read."""
    extent, graph = op.shape()[axis], op.node.graph
    for value in graph.inputs if graph else ():
        if (tensor := op.sizes.get(value)) and extent in tensor.shape:
            return build.length(value, tensor.shape.index(extent))
    return build.length(op.input(0), axis)
