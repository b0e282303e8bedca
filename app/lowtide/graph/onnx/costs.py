"""Estimates a node's arithmetic, its memory traffic and the scratch space that it needs.

Most operators do a fixed amount of work for each element. The others have a rule in a table.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import onnx_ir as ir

from lowtide.graph.costs import Roofline
from lowtide.graph.onnx.control_flow import trips
from lowtide.graph.onnx.operators import is_branch, is_view
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait, has_trait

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

ScratchRule = Callable[[ir.Node, ShapeEnv], int]

_NORMS = "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization"
_TRANSCENDENTAL = (
    "Cos Elu Erf Exp Gelu Log LogSoftmax LRN Mish Pow Sigmoid Sin Softmax Softplus Swish Tanh"
)
_FLOPS_PER_ELEMENT = {
    **dict.fromkeys(Trait.DATA_MOVEMENT.op_types | Trait.SCATTER.op_types, 0),
    **dict.fromkeys(("Constant", "ConstantOfShape", "Range", *Trait.READS_ONLY_SHAPE.op_types), 0),
    **dict.fromkeys((*_NORMS.split(), "RMSNormalization", "Resize", "Sqrt"), 8),
    **dict.fromkeys(_TRANSCENDENTAL.split(), _SOFTMAX_FLOPS),
}
_READS_WHAT_IT_WRITES = Trait.GATHER.op_types | {"Slice"}


def flops(node: ir.Node, env: ShapeEnv) -> float:
    """Arithmetic operations: a multiply-add is two. A tensor of unknown size adds none."""
    if bodies(node):
        return _over_bodies(flops, node, env)
    if is_view(node):
        return 0.0
    estimate = _by_rule(_FLOP_RULES, node, env)
    if estimate is None:
        largest = max((f.elements for f in _known([*node.inputs, *node.outputs], env)), default=0)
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
    return CPU_CORE.time(flops(node, env), traffic_bytes(node, env))


def cached_cost(node: ir.Node, env: ShapeEnv) -> float:
    """The same, where the traffic of a small node is served by a cache."""
    traffic = traffic_bytes(node, env)
    return CPU_CORE.time(
        flops(node, env), traffic * (_CACHED_SHARE if traffic <= _CACHE_BYTES else 1)
    )


def unpacked_slowdown(node: ir.Node, is_constant: Callable[[ir.Value], bool]) -> float:
    """onnxruntime has its blocked convolutions only for weights that it can pack while loading."""
    weight = node.inputs[1] if node.op_type == "Conv" else None
    return 1.0 if weight is None or is_constant(weight) else _UNPACKED_SLOWDOWN


def kernel_cost(arithmetic_flops: float, boundary_bytes: int) -> float:
    """A kernel that runs tile by tile moves only its inputs and outputs through memory."""
    return CPU_CORE.time(arithmetic_flops, boundary_bytes)


def scratch_bytes(node: ir.Node, env: ShapeEnv) -> int:
    """What onnxruntime holds while it runs the operator, beyond inputs, outputs and bodies."""
    return _by_rule(_SCRATCH_RULES, node, env) or 0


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


class _Sized:
    """A node with its shapes. Asking for one that is missing raises a LookupError."""

    def __init__(self, node: ir.Node, env: ShapeEnv) -> None:
        self.node = node
        self.attributes = node.attributes
        self._env = env

    def input(self, index: int) -> TensorInfo:
        value = self.node.inputs[index]
        if value is None:
            raise LookupError(index)
        return self._env[value]

    @property
    def output(self) -> TensorInfo:
        return self._env[self.node.outputs[0]]

    def ints(self, name: str) -> Sequence[int]:
        return self.attributes.get_ints(name) or ()


_Rule = Callable[[_Sized], int]


def _by_rule(rules: dict[str, _Rule], node: ir.Node, env: ShapeEnv) -> int | None:
    """None without a rule, or without a size, an input or an attribute that the rule needs."""
    try:
        return rules[node.op_type](_Sized(node, env))
    except LookupError:
        return None


def _matmul(op: _Sized) -> int:
    return 2 * op.output.elements * op.input(0).shape[-1]


def _gemm(op: _Sized) -> int:
    return 2 * op.input(0).elements * op.output.shape[1]


def _conv(op: _Sized, weight: int = 1) -> int:
    return 2 * op.output.elements * math.prod(op.input(weight).shape[1:])


def _conv_transpose(op: _Sized) -> int:
    return 2 * op.input(0).elements * math.prod(op.input(1).shape[1:])


def _pool(op: _Sized) -> int:
    return op.output.elements * math.prod(op.ints("kernel_shape"))


def _recurrent(op: _Sized) -> int:
    steps = math.prod(op.input(0).shape[:2])
    return 2 * steps * (op.input(1).elements + op.input(2).elements)


def _einsum(op: _Sized) -> int:
    """One multiply-add for each combination of the indices."""
    terms = op.attributes["equation"].as_string().replace(" ", "").partition("->")[0].split(",")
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


def _attention_scores(op: _Sized) -> tuple[int, int]:
    """The number of scores, and the length of the dot product behind each."""
    query, keys = op.input(0), op.input(1).shape[-2]
    if query.rank == 4:
        batch, heads, rows, depth = query.shape
    else:
        heads = op.attributes["q_num_heads"].as_int()
        batch, rows, depth = query.shape[0], query.shape[1], query.shape[2] // max(1, heads)
    if len(op.node.inputs) > 4 and op.node.inputs[4] is not None:
        keys += op.input(4).shape[-2]
    return batch * heads * rows * keys, depth


def _attention(op: _Sized) -> int:
    scores, depth = _attention_scores(op)
    return scores * (4 * depth + _SOFTMAX_FLOPS)


def _attention_scratch(op: _Sized) -> int:
    scores, _ = _attention_scores(op)
    return _bytes_of(scores, like=op.input(0))


def _columns(op: _Sized, weight: int = 1) -> int:
    """The input unfolded so that one image of one group is a matrix product."""
    kernel = op.input(weight).shape
    if math.prod(kernel[2:]) == 1 and math.prod(op.ints("strides")) == 1:
        return 0
    return _bytes_of(math.prod(kernel[1:]) * math.prod(op.output.shape[2:]), like=op.input(0))


def _conv_scratch(op: _Sized) -> int:
    """Up to three spatial dimensions, onnxruntime unfolds only a small tile at a time."""
    return _columns(op) if op.output.rank - 2 > 3 else 0


def _conv_transpose_scratch(op: _Sized) -> int:
    columns = math.prod(op.input(1).shape[1:]) * math.prod(op.input(0).shape[2:])
    return _bytes_of(columns, like=op.input(0))


def _softmax_scratch(op: _Sized) -> int:
    """Along an inner axis, the input and the result are both transposed."""
    last = (-1, op.output.rank - 1)
    return 0 if op.attributes.get_int("axis", -1) in last else 2 * op.output.nbytes


def _bytes_of(elements: int, like: TensorInfo) -> int:
    return TensorInfo(like.dtype, (elements,)).nbytes


_FLOP_RULES: dict[str, _Rule] = {
    "Attention": _attention,
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvInteger": _conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "GRU": _recurrent,
    "LpPool": _pool,
    "LSTM": _recurrent,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "MatMulNBits": _matmul,
    "MaxPool": _pool,
    "QLinearConv": partial(_conv, weight=3),
    "QLinearMatMul": _matmul,
    "RNN": _recurrent,
}

_SCRATCH_RULES: dict[str, _Rule] = {
    "Attention": _attention_scratch,
    "Conv": _conv_scratch,
    "ConvInteger": _columns,
    "ConvTranspose": _conv_transpose_scratch,
    "LogSoftmax": _softmax_scratch,
    "QLinearConv": partial(_columns, weight=3),
    "Softmax": _softmax_scratch,
}
