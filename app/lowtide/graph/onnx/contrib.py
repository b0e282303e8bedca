"""The types and shapes of onnxruntime's contrib operators, for which onnx has no schema.

A rule does only arithmetic on sizes, so one table serves the shapes of a run and the symbolic ones.
It may take it that the node does not fail.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import onnx_ir as ir

from lowtide.graph.onnx.traits import MICROSOFT, Trait
from lowtide.graph.rule_table import RuleTable

if TYPE_CHECKING:
    from lowtide.graph.onnx.symbolic.dims import Dim


class Attributed(Protocol):
    def attr(self, name: str, default: Any = None) -> Any: ...


class Operands(Attributed, Protocol):
    """A node as either analysis shows it. Asking for a shape that is not known ends the rule."""

    @property
    def positions(self) -> list[int]: ...

    def has(self, position: int) -> bool: ...

    def dtype(self, position: int = 0) -> ir.DataType: ...

    def shape(self, position: int = 0) -> tuple[Dim, ...]: ...

    def broadcast(self, *shapes: Sequence[Dim]) -> Sequence[Dim]: ...

    def scalar_at_least(self, position: int, least: Dim) -> Dim | None:
        """The larger of an input's one entry and a size, if that can be told."""

    def shape_as(self, op_type: str, operands: int) -> Sequence[Dim | None]:
        """What a standard operator would make of the first few inputs and the same attributes."""


class Output(NamedTuple):
    dtype: ir.DataType
    shape: Sequence[Dim | None]


Outputs = Sequence[Output | None]
Rule = Callable[[Operands], Outputs]

_RULES = RuleTable[Rule]()


def contrib_rule(domain: str, op_type: str) -> Rule | None:
    is_contrib = domain == MICROSOFT or (domain, op_type) in Trait.LAYER_NORM.operators
    return _RULES.get(op_type) if is_contrib else None


@_RULES.rule(*Trait.BIASED_ACTIVATION.contrib_types, *Trait.QUANTIZED_ACTIVATION.contrib_types)
@_RULES.rule("QLinearSoftmax", "RotaryEmbedding")
def _unchanged(op: Operands) -> Outputs:
    return [Output(op.dtype(), op.shape())]


@_RULES.rule(*Trait.LAYER_NORM.op_types)
def _layer_norm(op: Operands) -> Outputs:
    """The statistics among the outputs are left to a traced run."""
    return [Output(op.dtype(1), op.shape())]


@_RULES.rule(*Trait.SKIP_NORM.contrib_types)
def _skip_norm(op: Operands) -> Outputs:
    same = Output(op.dtype(), op.shape())
    return [same, None, None, same]


@_RULES.rule("EmbedLayerNormalization")
def _embed_norm(op: Operands) -> Outputs:
    batch, tokens = op.shape()
    embedded = Output(op.dtype(2), (batch, tokens, op.shape(2)[1]))
    return [embedded, Output(ir.DataType.INT32, (batch,)), embedded]


@_RULES.rule("GatherBlockQuantized")
def _gather_quantized(op: Operands) -> Outputs:
    """A table of bytes holds several elements in each, along its last axis."""
    table = op.shape()
    axis = range(len(table))[op.attr("gather_axis", 0)]
    *leading, last = *table[:axis], *op.shape(1), *table[axis + 1 :]
    each = 8 // op.attr("bits", 4) if op.dtype() == ir.DataType.UINT8 else 1
    return [Output(op.dtype(2), (*leading, last * each))]


def matmul_axes(op: Attributed, operand: str, rank: int) -> list[int]:
    """The axes of a FusedMatMul's operand "A" or "B", in the order in which a MatMul has them."""
    axes = list(range(rank))
    if rank > 2 and op.attr(f"transBatch{operand}", 0):
        axes.insert(-1, axes.pop(0))
    if op.attr(f"trans{operand}", 0):
        axes[-2:] = axes[-2:][::-1]
    return axes


def _product(op: Operands) -> Sequence[Dim]:
    a, b = (
        [shape[axis] for axis in matmul_axes(op, operand, len(shape))]
        for operand, shape in (("A", op.shape(0)), ("B", op.shape(1)))
    )
    return [*op.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


@_RULES.rule("DynamicQuantizeMatMul", "FusedMatMul")
def _matmul(op: Operands) -> Outputs:
    return [Output(op.dtype(), _product(op))]


@_RULES.rule("MatMulIntegerToFloat")
def _scaled_matmul(op: Operands) -> Outputs:
    return [Output(op.dtype(2), _product(op))]


@_RULES.rule(*Trait.PACKED_MATMUL.contrib_types)
def _packed_matmul(op: Operands) -> Outputs:
    return [Output(op.dtype(), (*op.shape()[:-1], op.attr("N")))]


def _matrix(op: Operands, right: int) -> Sequence[Dim]:
    return op.shape()[bool(op.attr("transA"))], op.shape(right)[not op.attr("transB")]


@_RULES.rule("FusedGemm")
def _gemm(op: Operands) -> Outputs:
    return [Output(op.dtype(), _matrix(op, 1))]


@_RULES.rule("QGemm")
def _quantized_gemm(op: Operands) -> Outputs:
    return [Output(op.dtype(8) if op.has(8) else ir.DataType.FLOAT, _matrix(op, 3))]


@_RULES.rule("FusedConv")
def _conv(op: Operands) -> Outputs:
    return [Output(op.dtype(), op.shape_as("Conv", operands=2))]


@_RULES.rule("QLinearAveragePool")
def _pool(op: Operands) -> Outputs:
    if op.attr("channels_last", 0):
        return []
    return [Output(op.dtype(), op.shape_as("AveragePool", operands=1))]


@_RULES.rule("QLinearGlobalAveragePool")
def _global_pool(op: Operands) -> Outputs:
    shape = op.shape()
    kept = 0, len(shape) - 1 if op.attr("channels_last", 0) else 1
    return [Output(op.dtype(), [size if at in kept else 1 for at, size in enumerate(shape)])]


BROADCAST_OPERANDS = {"QLinearAdd": (0, 3), "QLinearMul": (0, 3), "QLinearWhere": (0, 1, 4)}
"""The positions of the tensors. All other inputs are their scales and zero points."""


def _broadcasting(positions: Sequence[int]) -> Rule:
    return lambda op: [Output(op.dtype(positions[-1]), op.broadcast(*map(op.shape, positions)))]


_RULES.update({op_type: _broadcasting(each) for op_type, each in BROADCAST_OPERANDS.items()})


def concatenated(positions: Sequence[int]) -> Sequence[int]:
    """A QLinearConcat has the result's scale and zero point, then each tensor before its own."""
    return positions[2::3]


@_RULES.rule("QLinearConcat")
def _concat(op: Operands) -> Outputs:
    """Off the axis, an empty operand may have other sizes than the result."""
    columns = list(zip(*map(op.shape, concatenated(op.positions)), strict=True))
    axis = range(len(columns))[op.attr("axis")]
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in columns]
    shape[axis] = sum(columns[axis])
    return [Output(op.dtype(1), shape)]


@_RULES.rule("QuantizeLinear")
def _quantize(op: Operands) -> Outputs:
    return [Output(op.dtype(2) if op.has(2) else ir.DataType.UINT8, op.shape())]


@_RULES.rule("DequantizeLinear")
def _dequantize(op: Operands) -> Outputs:
    return [Output(op.dtype(1), op.shape())]


def _projected_attention(op: Operands, dtype: ir.DataType, past: int) -> Outputs:
    """The node multiplies its input by the weights of the queries, the keys and the values."""
    (batch, tokens, _), heads = op.shape(), op.attr("num_heads")
    width = (op.attr("qkv_hidden_sizes") or [op.shape(1)[1] // 3])[-1]
    cached = op.shape(past)[3] if op.has(past) else 0
    total = cached if op.attr("past_present_share_buffer", 0) else cached + tokens
    present = 2, batch, heads, total, width // heads
    return [Output(dtype, (batch, tokens, width)), Output(dtype, present)]


@_RULES.rule("Attention")
def _attention(op: Operands) -> Outputs:
    return _projected_attention(op, op.dtype(), past=4)


@_RULES.rule("QAttention")
def _quantized_attention(op: Operands) -> Outputs:
    return _projected_attention(op, op.dtype(2), past=8)


@_RULES.rule("MultiHeadAttention")
def _multi_head_attention(op: Operands) -> Outputs:
    """A query or a key of five axes is packed with what follows it, and has the heads apart."""
    query, heads = op.shape(), op.attr("num_heads")
    key, value = (op.shape(max(filter(op.has, range(last + 1)))) for last in (1, 2))
    key_size, value_size = (s[-1] // heads if len(s) == 3 else s[-1] for s in (key, value))
    (batch, tokens), new = query[:2], key[2 if len(key) == 4 else 1]
    cached, shares_buffer = op.shape(6)[2] if op.has(6) else 0, op.has(8)
    total = cached if shares_buffer else cached + new
    shapes = (
        (batch, tokens, heads * value_size),
        (batch, heads, total, key_size),
        (batch, heads, total, value_size),
        (batch, heads, tokens, None if shares_buffer else total),
    )
    return [Output(op.dtype(), shape) for shape in shapes]


@_RULES.rule("GroupQueryAttention")
def _group_query_attention(op: Operands) -> Outputs:
    """The cache grows to the total length that the node is told, unless it is longer already."""
    (batch, tokens, width), heads = op.shape(), op.attr("num_heads")
    groups = op.attr("kv_num_heads")
    size = width // (heads if op.has(1) else heads + 2 * groups)
    result = Output(op.dtype(), (batch, tokens, heads * size))
    if op.attr("sliding_window_cache", 0) or op.attr("kv_cache_bit_width", 0):
        return [result]
    total = op.scalar_at_least(6, op.shape(3)[2] if op.has(3) else 0)
    present = Output(op.dtype(3 if op.has(3) else 0), (batch, groups, total, size))
    return [result, present, present]
