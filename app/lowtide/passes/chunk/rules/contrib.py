"""onnxruntime's contrib operators.

All of a node's outputs are cut along the same axis, so one that lacks it makes the node a border.
"""

from dataclasses import replace
from functools import partial

from lowtide.graph.onnx.contrib import BROADCAST_OPERANDS, concatenated, matmul_axes
from lowtide.graph.onnx.traits import Trait
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules import algebra, pointwise, windows
from lowtide.passes.chunk.rules.op import Link, Op, Piece, Rule, Split, broadcast, is_cut, require
from lowtide.passes.chunk.sizes import ONE

RULES = RuleTable[Rule](
    dict.fromkeys(Trait.BIASED_ACTIVATION.contrib_types, pointwise.elementwise),
    DequantizeLinear=pointwise.RULES["DequantizeLinear"],
    FusedGemm=algebra.RULES["Gemm"],
    QuantizeLinear=pointwise.RULES["QuantizeLinear"],
)

_BATCH, _TOKENS = 0, 1


def _alike(op: Op, axis: int, own: int, *positions: int) -> dict[int, Link]:
    """Links for those of these inputs that the node has. Their axis `own` must not broadcast."""
    given = list(filter(op.has, positions))
    require(all(own < len(op.shape(at)) for at in given))
    require(all(op.same(op.shape(at)[own], op.out[axis]) for at in given))
    return dict.fromkeys(given, Link(own))


def _unless_broadcast(op: Op, axis: int, own: int, position: int) -> dict[int, Link]:
    if not op.has(position):
        return {}
    require(own < len(shape := op.shape(position)))
    return {position: Link(own)} if is_cut(op, shape[own], op.out[axis]) else {}


def _are_scalars(op: Op, *positions: int) -> bool:
    return all(op.same(op.product(op.shape(at)), ONE) for at in filter(op.has, positions))


@RULES.rule(*Trait.QUANTIZED_ACTIVATION.contrib_types)
def _quantized_activation(op: Op, axis: int) -> Split:
    return Split({0: Link(axis)})


@RULES.rule(*BROADCAST_OPERANDS)
def _quantized_elementwise(op: Op, axis: int) -> Split:
    return Split(broadcast(op, axis, *BROADCAST_OPERANDS[op.node.op_type]))


@RULES.rule("QLinearConcat")
def _concat(op: Op, axis: int) -> Split:
    require(axis != op.attr("axis") % len(op.out))
    return Split(_alike(op, axis, axis, *concatenated(op.positions)))


@RULES.rule("QLinearSoftmax")
def _softmax(op: Op, axis: int) -> Split:
    """It follows the Softmax of the opset that an attribute names."""
    require(axis != op.axis(-1) if op.attr("opset", 0) >= 13 else axis < op.axis(1))
    return Split({0: Link(axis)})


@RULES.rule("QLinearAveragePool")
def _pool(op: Op, axis: int) -> Split:
    require(not op.attr("channels_last", 0) and not op.attr("ceil_mode", 0))
    return windows.RULES["AveragePool"](op, axis)


@RULES.rule("QLinearGlobalAveragePool")
def _global_pool(op: Op, axis: int) -> Split:
    require(axis in (0, len(op.out) - 1 if op.attr("channels_last", 0) else 1))
    return Split({0: Link(axis)})


@RULES.rule("FusedConv")
def _conv(op: Op, axis: int) -> Split:
    """A fourth input is added to the result, so it needs the rows that the strip makes."""
    split = windows.RULES["Conv"](op, axis)
    if not op.has(3):
        return split
    link = split.links.get(0, Link(axis))
    require(link.ratio == 1 and not link.growth)
    return replace(split, links=split.links | {3: link})


@RULES.rule(*Trait.PACKED_MATMUL.contrib_types)
def _by_rows(op: Op, axis: int) -> Split:
    require(axis < len(op.out) - 1)
    return Split({0: Link(axis)})


@RULES.rule("FusedMatMul")
def _matmul(op: Op, axis: int) -> Split:
    a, b = (matmul_axes(op, name, len(op.shape(at))) for at, name in enumerate("AB"))
    require(len(a) > 1 and len(b) > 1)
    from_last = axis - len(op.out)
    if from_last >= -2:
        return Split({0: Link(a[-2])} if from_last == -2 else {1: Link(b[-1])})
    links: dict[int, Link] = {}
    for position, axes in enumerate((a, b)):
        if -from_last <= len(axes):
            links |= _unless_broadcast(op, axis, axes[from_last], position)
    return Split(links)


@RULES.rule("MatMulIntegerToFloat")
def _scaled_matmul(op: Op, axis: int) -> Split:
    require(len(op.shape(1)) == 2 and _are_scalars(op, 2, 4) and len(op.shape(3)) <= 1)
    return _by_rows(op, axis)


@RULES.rule("QGemm")
def _quantized_gemm(op: Op, axis: int) -> Split:
    require(axis == 0)
    return Split({0: Link(1 if op.attr("transA", 0) else 0)} | broadcast(op, axis, 6))


@RULES.rule("SimplifiedLayerNormalization")
def _norm(op: Op, axis: int) -> Split:
    require(axis < op.axis(-1) and not op.gives(1))
    return Split(broadcast(op, axis, *op.positions))


@RULES.rule(*Trait.SKIP_NORM.contrib_types)
def _skip_norm(op: Op, axis: int) -> Split:
    require(axis < len(op.out) - 1 and not op.gives(1) and not op.gives(2))
    return Split(broadcast(op, axis, 0, 1))


@RULES.rule("EmbedLayerNormalization")
def _embed_norm(op: Op, axis: int) -> Split:
    """It counts positions and the mask's ones along the tokens."""
    require(axis == _BATCH)
    return Split(_alike(op, axis, 0, 0, 1, 7) | _unless_broadcast(op, axis, 0, 8))


@RULES.rule("GatherBlockQuantized")
def _gather(op: Op, axis: int) -> Split:
    own = axis - op.attr("gather_axis", 0) % len(op.shape())
    require(0 <= own < len(op.shape(1)))
    return Split({1: Link(own)})


@RULES.rule("RotaryEmbedding")
def _rotary_embedding(op: Op, axis: int) -> Split:
    """Positions come as [batch, token], or as the one number at which they start."""
    require(not op.attr("is_packed_batching", 0))
    if axis not in (_BATCH, len(op.out) - 2):
        require(axis == 1 and not op.attr("num_heads", 0))
        return Split({0: Link(1)})
    if len(op.shape(1)) == 2:
        return Split({0: Link(axis)} | _alike(op, axis, min(axis, _TOKENS), 1))
    require(axis == _BATCH or len(op.shape(1)) == 1)
    return Split({0: Link(axis)}, None if axis == _BATCH else _start_later)


def _start_later(piece: Piece) -> None:
    piece.inputs[1] = piece.build.ints(piece.build.add(piece.input(1), piece.first_row()))


def _projected_attention(op: Op, axis: int, mask: int, past: int, bias: int | None) -> Split:
    """Its keys come from the same input as its queries, and its cache has the batch second.

    A mask of one axis may also hold both ends of each example, and is then longer than the batch.
    """
    require(axis == _BATCH and not op.has(past) and not op.gives(1))
    links = _alike(op, axis, 0, 0, mask)
    return Split(links if bias is None else links | _unless_broadcast(op, axis, 0, bias))


RULES["Attention"] = partial(_projected_attention, mask=3, past=4, bias=5)
RULES["QAttention"] = partial(_projected_attention, mask=5, past=8, bias=None)


@RULES.rule("MultiHeadAttention")
def _multi_head_attention(op: Op, axis: int) -> Split:
    """A mask has the query's tokens only if it has three axes. The bias has the scores' four."""
    mask, bias, past_key, past_value = 4, 5, 6, 7
    require(max(op.positions) <= past_value)
    if axis == _BATCH:
        links = _alike(op, axis, 0, 0, 1, 2, mask, past_key, past_value)
        return Split(links | _unless_broadcast(op, axis, 0, bias))
    require(axis == _TOKENS and len(op.shape()) == 3 and not op.attr("unidirectional", 0))
    require(not any(map(op.gives, (1, 2, 3))) and not op.has(past_key))
    masks = [mask] if op.has(mask) and len(op.shape(mask)) == 3 else []
    return Split(_alike(op, axis, 1, 0, *masks) | _alike(op, axis, 2, bias))


@RULES.rule("GroupQueryAttention")
def _group_query_attention(op: Op, axis: int) -> Split:
    """Of given positions, a first prompt takes the first example's for the whole batch."""
    positions, bias, last_known = 9, 10, 15
    require(axis == _BATCH and not op.has(positions) and max(op.positions) <= last_known)
    return Split(_alike(op, axis, 0, *range(6)) | _unless_broadcast(op, axis, 0, bias))
