"""The arithmetic and the working space of the operators that do more than touch each element."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo

SOFTMAX_FLOPS = 16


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


def by_rule(rules: dict[str, _Rule], node: ir.Node, env: ShapeEnv) -> int | None:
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
    return scores * (4 * depth + SOFTMAX_FLOPS)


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


FLOP_RULES: dict[str, _Rule] = {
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

SCRATCH_RULES: dict[str, _Rule] = {
    "Attention": _attention_scratch,
    "Conv": _conv_scratch,
    "ConvInteger": _columns,
    "ConvTranspose": _conv_transpose_scratch,
    "LogSoftmax": _softmax_scratch,
    "QLinearConv": partial(_columns, weight=3),
    "Softmax": _softmax_scratch,
}
