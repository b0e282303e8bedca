"""Estimates a node's arithmetic, its memory traffic and the scratch space that it needs.

Most operators do a fixed amount of work for each element. The others have a rule in a table.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import onnx_ir as ir

from lowtide.graph.costs import Roofline
from lowtide.graph.onnx.contrib import matmul_axes
from lowtide.graph.onnx.control_flow import trips
from lowtide.graph.onnx.inference import MALFORMED, SizedOperator
from lowtide.graph.onnx.operators import is_branch, is_view
from lowtide.graph.onnx.schemas import Known, Operator
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import MICROSOFT, Trait, has_trait

FLOPS_PER_BYTE = 4.0
"""Roughly the arithmetic that a CPU core does in the time that it takes to move a byte."""

CPU_CORE = Roofline(flop_rate=1.0, byte_rate=1 / FLOPS_PER_BYTE)
"""Its unit of time is one flop."""

FLOPS_PER_SECOND = 5e10

_CACHE_BYTES = 8 << 20
_CACHED_SHARE = 0.4
"""Of the time that the same bytes take from memory: why small pieces are often faster."""

_SOFTMAX_FLOPS = 16
_UNPACKED_SLOWDOWN = 3.0
_INT8_SPEEDUP = 3.0
_FLOAT_BYTES = 4
_INT8_ACCURACY = 4

ScratchRule = Callable[[ir.Node, ShapeEnv], int]

_NORMS = "BatchNormalization GroupNormalization InstanceNormalization"
_TRANSCENDENTAL = (
    "Cos Elu Erf Exp Gelu Log LogSoftmax LRN Mish Pow Sigmoid Sin Softmax Softplus Swish Tanh"
)
_FLOPS_PER_ELEMENT = {
    **dict.fromkeys(Trait.DATA_MOVEMENT.op_types | Trait.SCATTER.op_types, 0),
    **dict.fromkeys(("Constant", "ConstantOfShape", "Range", *Trait.READS_ONLY_SHAPE.op_types), 0),
    **dict.fromkeys((*_NORMS.split(), "RMSNormalization", "Resize", "Sqrt"), 8),
    **dict.fromkeys((*Trait.LAYER_NORM.op_types, *Trait.SKIP_NORM.contrib_types), 8),
    **dict.fromkeys(("EmbedLayerNormalization", "QLinearSoftmax"), 8),
    **dict.fromkeys(_TRANSCENDENTAL.split(), _SOFTMAX_FLOPS),
    **dict.fromkeys(Trait.BIASED_ACTIVATION.contrib_types, _SOFTMAX_FLOPS),
}
_READS_WHAT_IT_WRITES = Trait.GATHER.op_types | {
    "EmbedLayerNormalization",
    "GatherBlockQuantized",
    "Slice",
}


def flops(node: ir.Node, env: ShapeEnv) -> float:
    """Arithmetic operations: a multiply-add is two. A tensor of unknown size adds none."""
    if bodies(node):
        return _over_bodies(flops, node, env)
    if is_view(node):
        return 0.0
    estimate = _by_rule(_FLOP_RULES, node, env)
    if estimate is None:
        read = () if node.op_type in _READS_WHAT_IT_WRITES else node.inputs
        largest = max((f.elements for f in _known([*read, *node.outputs], env)), default=0)
        estimate = largest * _FLOPS_PER_ELEMENT.get(node.op_type, 1)
    return float(estimate)


def traffic_bytes(node: ir.Node, env: ShapeEnv) -> float:
    """Bytes read and written."""
    if is_view(node):
        return 0.0
    written = sum(info.nbytes for info in _known(node.outputs, env))
    if bodies(node):
        return written + _over_bodies(traffic_bytes, node, env)
    if has_trait(node, Trait.READS_ONLY_SHAPE):
        return written
    if node.op_type in _READS_WHAT_IT_WRITES:
        return 2 * written
    read = sum(info.nbytes for info in _known(node.inputs, env))
    return read + written + 2 * scratch_bytes(node, env)


def cost(node: ir.Node, env: ShapeEnv) -> float:
    """Running time, in flops: arithmetic plus memory traffic."""
    return CPU_CORE.time(_float_flops(node, env), traffic_bytes(node, env))


def cached_cost(node: ir.Node, env: ShapeEnv) -> float:
    """The same, where the traffic of a small node is served by a cache."""
    traffic = traffic_bytes(node, env)
    return CPU_CORE.time(
        _float_flops(node, env), traffic * (_CACHED_SHARE if traffic <= _CACHE_BYTES else 1)
    )


def _float_flops(node: ir.Node, env: ShapeEnv) -> float:
    """The operations on floats that take as long as the node's arithmetic."""
    given = _known(node.inputs[:1], env) if (node.domain, node.op_type) in _FLOP_RULES else []
    is_on_bytes = any(info.dtype in (ir.DataType.INT8, ir.DataType.UINT8) for info in given)
    return flops(node, env) / (_INT8_SPEEDUP if is_on_bytes else 1)


def unpacked_slowdown(node: ir.Node, is_constant: Callable[[ir.Value], bool]) -> float:
    """onnxruntime has its blocked convolutions only for weights that it can pack while loading."""
    weight = node.inputs[1] if node.op_type in ("Conv", "FusedConv") else None
    return 1.0 if weight is None or is_constant(weight) else _UNPACKED_SLOWDOWN


def kernel_cost(arithmetic_flops: float, boundary_bytes: int) -> float:
    """A kernel that runs tile by tile moves only its inputs and outputs through memory."""
    return CPU_CORE.time(arithmetic_flops, boundary_bytes)


def scratch_bytes(node: ir.Node, env: ShapeEnv) -> int:
    """What onnxruntime holds while it runs the operator, beyond inputs, outputs and bodies."""
    return sum(_by_rule(_SCRATCH_RULES, node, env) or ())


def scratch_buffers(operator: Operator, inputs: Known, outputs: Known) -> Sequence[int]:
    """The same, buffer by buffer in the order in which a kernel takes them."""
    rule = _SCRATCH_RULES.get((operator.domain, operator.op_type))
    return (rule and _applied(rule, _Sized(operator, inputs, outputs))) or ()


def tiled_scratch_bytes(node: ir.Node, env: ShapeEnv) -> int:
    """In an arena no operator needs space of its own: kernels cut their work to fit one region."""
    return 0


def _over_bodies(
    measure: Callable[[ir.Node, ShapeEnv], float], node: ir.Node, env: ShapeEnv
) -> float:
    totals = [
        trips(node, body, env) * sum(measure(inner, env) for inner in body) for body in bodies(node)
    ]
    return float(max(totals) if is_branch(node) else sum(totals))


def _known(values: Iterable[ir.Value | None], env: ShapeEnv) -> list[TensorInfo]:
    return [env[value] for value in values if value is not None and value in env]


@dataclass(frozen=True)
class _Sized(SizedOperator):
    outputs: Known

    @property
    def output(self) -> TensorInfo:
        if (info := self.outputs[0]) is None:
            raise LookupError
        return info


_Result = TypeVar("_Result")
_Rules = dict[tuple[str, str], Callable[[_Sized], _Result]]
"""By domain and name."""


def _by_rule(rules: _Rules[_Result], node: ir.Node, env: ShapeEnv) -> _Result | None:
    if (rule := rules.get((node.domain, node.op_type))) is None:
        return None
    wanted = tuple([value.name != "" for value in node.outputs])
    operator = Operator(node.domain, node.op_type, node.version or 1, node.attributes, wanted)
    inputs = [None if value is None else env.get(value) for value in node.inputs]
    return _applied(rule, _Sized(operator, inputs, list(map(env.get, node.outputs))))


def _applied(rule: Callable[[_Sized], _Result], op: _Sized) -> _Result | None:
    """None without a size, an input or an attribute that the rule needs."""
    try:
        return rule(op)
    except MALFORMED:
        return None


def _in(domain: str, **rules: Callable[[_Sized], _Result]) -> _Rules[_Result]:
    return {(domain, op_type): rule for op_type, rule in rules.items()}


def _matmul(op: _Sized) -> int:
    *_, inner = matmul_axes(op, "A", op.input(0).rank)
    return 2 * op.output.elements * op.shape()[inner]


def _gemm(op: _Sized) -> int:
    return 2 * op.input(0).elements * op.output.shape[1]


def _conv(op: _Sized, weight: int = 1) -> int:
    return 2 * op.output.elements * math.prod(op.input(weight).shape[1:])


def _conv_transpose(op: _Sized) -> int:
    return 2 * op.input(0).elements * math.prod(op.input(1).shape[1:])


def _pool(op: _Sized) -> int:
    return op.output.elements * math.prod(op.attr("kernel_shape", ()))


def _recurrent(op: _Sized) -> int:
    steps = math.prod(op.input(0).shape[:2])
    return 2 * steps * (op.input(1).elements + op.input(2).elements)


def _einsum(op: _Sized) -> int:
    """One multiply-add for each combination of the indices."""
    terms = op.attr("equation", "").replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for index, term in enumerate(terms):
        shape = op.input(index).shape
        before, _, after = term.partition("...")
        end = len(shape) - len(after)
        spread = (math.prod(shape[len(before) : end]),)
        lengths = shape[: len(before)] + spread + shape[end:]
        for label, length in zip(f"{before}.{after}", lengths, strict=False):
            sizes[label] = max(sizes.get(label, 0), length)
    return 2 * math.prod(sizes.values())


class _Attention(NamedTuple):
    batch: int
    heads: int
    queries: int
    keys: int
    depth: int
    """The length of the dot product behind each score."""

    @property
    def scores(self) -> int:
        return self.batch * self.heads * self.queries * self.keys

    @property
    def flops(self) -> int:
        return self.scores * (4 * self.depth + _SOFTMAX_FLOPS)


def _attention_of(op: _Sized, keys: int, past: int, heads: str = "num_heads") -> _Attention:
    """The result has the queries' layout. `past` is the position of the cache."""
    keys += op.shape(past)[-2] if op.has(past) else 0
    if op.output.rank == 4:
        batch, count, queries, depth = op.shape()
        return _Attention(batch, count, queries, keys, depth)
    batch, queries, width = op.output.shape
    return _Attention(batch, op.attr(heads), queries, keys, width // op.attr(heads))


def _standard_attention(op: _Sized) -> _Attention:
    return _attention_of(op, op.shape(1)[-2], past=4, heads="q_num_heads")


def _projected_attention(op: _Sized) -> _Attention:
    return _attention_of(op, op.shape()[1], past=8 if op.operator.op_type == "QAttention" else 4)


def _multi_head_attention(op: _Sized) -> _Attention:
    key = op.shape(1 if op.has(1) else 0)
    return _attention_of(op, key[2 if len(key) == 4 else 1], past=6)


def _group_query_attention(op: _Sized) -> _Attention:
    return _attention_of(op, op.shape()[1], past=3)


def _projected_attention_flops(op: _Sized) -> int:
    return 2 * op.input(0).elements * op.shape(1)[1] + _projected_attention(op).flops


def _group_query_flops(op: _Sized) -> int:
    """The flash kernel skips the scores above the diagonal."""
    attention = _group_query_attention(op)
    skipped = attention.queries // 2 if _is_flash_group_query(op) else 0
    return attention._replace(keys=attention.keys - skipped).flops


def _is_flash_group_query(op: _Sized) -> bool:
    has_plain_softmax = not (op.attr("softcap") or op.attr("smooth_softmax") == 1 or op.has(11))
    return has_plain_softmax and op.dtype() == ir.DataType.FLOAT


def _score_buffers(op: _Sized, attention: _Attention) -> list[int]:
    """A causal mask, the scores, and the heads' results before they are put side by side."""
    scores_bytes = _bytes_of(attention.scores, like=op.output)
    mask = [scores_bytes // attention.heads] if op.attr("unidirectional") else []
    return [*mask, scores_bytes, op.output.nbytes]


def _projected_attention_scratch(op: _Sized) -> list[int]:
    projected = _bytes_of(math.prod(op.shape()[:2]) * op.shape(1)[1], like=op.output)
    return [projected, *_score_buffers(op, _projected_attention(op))]


def _multi_head_scratch(op: _Sized) -> list[int]:
    """Operands are laid out by head. With no mask, bias or cache, a flash kernel has no scores."""
    by_head = [op.input(at).nbytes for at in filter(op.has, range(3)) if op.input(at).rank == 3]
    is_plain = max(op.positions) <= 3 and not any(op.operator.outputs[1:])
    is_flash = is_plain and not op.attr("unidirectional")
    return by_head if is_flash else [*by_head, *_score_buffers(op, _multi_head_attention(op))]


def _group_query_scratch(op: _Sized) -> list[int]:
    """Operands are laid out by head, and the queries and the keys again when they are rotated."""
    by_head = [op.input(at).nbytes for at in filter(op.has, range(3))]
    rotated = by_head[:2] if op.attr("do_rotary") else []
    scores = [] if _is_flash_group_query(op) else [_FLOAT_BYTES * _group_query_attention(op).scores]
    return [*by_head, *rotated, *scores]


def _packed_matmul_scratch(op: _Sized) -> list[int]:
    """It rounds the input to bytes, with a scale and a sum for each block, or else unpacks weights.

    Only those of 4 bits are unpacked a tile at a time.
    """
    if op.attr("accuracy_level") == _INT8_ACCURACY:
        elements = op.input(0).elements
        return [elements + 2 * _FLOAT_BYTES * elements // op.attr("block_size")]
    return [] if op.attr("bits", 4) == 4 else _unpacked_weights(op)


def _unpacked_weights(op: _Sized) -> list[int]:
    return [_FLOAT_BYTES * op.attr("K") * op.attr("N")]


def _gelu_scratch(op: _Sized) -> list[int]:
    """With a bias, it keeps the halved sum."""
    return [op.output.nbytes] * op.has(1)


def _columns(op: _Sized, weight: int = 1) -> list[int]:
    """The input unfolded so that one image of one group is a matrix product."""
    kernel = op.input(weight).shape
    if math.prod(kernel[2:]) == 1 and math.prod(op.attr("strides", ())) == 1:
        return []
    return [_bytes_of(math.prod(kernel[1:]) * math.prod(op.output.shape[2:]), like=op.input(0))]


def _conv_scratch(op: _Sized) -> list[int]:
    """Up to three spatial dimensions, onnxruntime unfolds only a small tile at a time."""
    return _columns(op) if op.output.rank - 2 > 3 else []


def _conv_transpose_scratch(op: _Sized) -> list[int]:
    columns = math.prod(op.input(1).shape[1:]) * math.prod(op.input(0).shape[2:])
    return [_bytes_of(columns, like=op.input(0))]


def _softmax_scratch(op: _Sized) -> list[int]:
    """Along an inner axis, the input and the result are both transposed."""
    last = (-1, op.output.rank - 1)
    return [] if op.attr("axis", -1) in last else [op.output.nbytes] * 2


def _bytes_of(elements: int, like: TensorInfo) -> int:
    return TensorInfo(like.dtype, (elements,)).nbytes


_FLOP_RULES: _Rules[int] = _in(
    "",
    Attention=lambda op: _standard_attention(op).flops,
    AveragePool=_pool,
    Conv=_conv,
    ConvInteger=_conv,
    ConvTranspose=_conv_transpose,
    Einsum=_einsum,
    Gemm=_gemm,
    GRU=_recurrent,
    LpPool=_pool,
    LSTM=_recurrent,
    MatMul=_matmul,
    MatMulInteger=_matmul,
    MaxPool=_pool,
    QLinearConv=partial(_conv, weight=3),
    QLinearMatMul=_matmul,
    RNN=_recurrent,
) | _in(
    MICROSOFT,
    Attention=_projected_attention_flops,
    DynamicQuantizeMatMul=_matmul,
    FusedConv=_conv,
    FusedGemm=_gemm,
    FusedMatMul=_matmul,
    GroupQueryAttention=_group_query_flops,
    MatMulBnb4=_matmul,
    MatMulIntegerToFloat=_matmul,
    MatMulNBits=_matmul,
    MultiHeadAttention=lambda op: _multi_head_attention(op).flops,
    QAttention=_projected_attention_flops,
    QGemm=_gemm,
    QLinearAveragePool=_pool,
)

_SCRATCH_RULES: _Rules[list[int]] = _in(
    "",
    Attention=lambda op: [_bytes_of(_standard_attention(op).scores, like=op.input(0))],
    Conv=_conv_scratch,
    ConvInteger=_columns,
    ConvTranspose=_conv_transpose_scratch,
    LogSoftmax=_softmax_scratch,
    QLinearConv=partial(_columns, weight=3),
    Softmax=_softmax_scratch,
) | _in(
    MICROSOFT,
    Attention=_projected_attention_scratch,
    BiasGelu=_gelu_scratch,
    DynamicQuantizeMatMul=lambda op: [op.input(0).elements],
    FastGelu=_gelu_scratch,
    FusedConv=_conv_scratch,
    GroupQueryAttention=_group_query_scratch,
    MatMulBnb4=_unpacked_weights,
    MatMulNBits=_packed_matmul_scratch,
    MultiHeadAttention=_multi_head_scratch,
    QAttention=_projected_attention_scratch,
    QLinearAveragePool=lambda op: [_FLOAT_BYTES * op.input(0).elements],
    QLinearSoftmax=_softmax_scratch,
    QLinearWhere=lambda op: [op.output.nbytes] * 2,
)
"""As of onnxruntime 1.32."""
