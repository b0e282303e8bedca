"""Finds the node units of a quantized model: the groups that a runtime fuses into one kernel.

A unit rounds differently from its nodes, and the next quantization can turn a last bit into a whole
step. So a rewrite gives the same answers only if it leaves each unit whole, in one graph.

- Static quantization: DequantizeLinear, an operator, QuantizeLinear.
- Dynamic quantization: a MatMulInteger, its Cast, its scaling and its bias.
- Quantized weights alone: DequantizeLinear, a MatMul and its bias.
- In any of these: a layer normalization or a GELU that is spelled out.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_operator, is_quantized
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait, has_trait

MOVING = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
"""onnxruntime propagates a quantization through these."""

_WITH_INTEGER_KERNEL = (
    *MOVING,
    *("Add", "AveragePool", "Concat", "Conv", "Gather", "Gemm", "GlobalAveragePool"),
    *("LeakyRelu", "MatMul", "Mul", "Sigmoid", "Softmax", "Split", "Where"),
)

_SPELLED_OUT_NORM = ("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add")
"""What follows the Sub of the mean."""

_IsConstant = Callable[[ir.Value], bool]


@dataclass(frozen=True)
class Units:
    inner: set[ir.Node] = field(default_factory=set)
    """All nodes of a unit but its last. Their results must stay in the graph of their readers."""
    operands: set[ir.Node] = field(default_factory=set)
    """The inner nodes that only prepare an operand: they dequantize it, or multiply two scales."""
    on_integers: set[ir.Node] = field(default_factory=set)
    """The inner nodes whose results are floats only on paper."""
    absorbed: set[ir.Node] = field(default_factory=set)
    """The nodes that take no time of their own, since another's kernel does their work."""


def find_units(nodes: Iterable[ir.Node], is_constant: _IsConstant) -> Units:
    """Each node must come after those that it reads."""
    nodes, units = list(nodes), Units()
    rounds = any(is_quantized(node) or is_operator(node, "DequantizeLinear") for node in nodes)
    for node in nodes if rounds else ():
        sources = units.operands.intersection(node.predecessors())
        moves = is_operator(node, *MOVING) and source_of(node) in sources
        if is_operator(node, "DequantizeLinear") or moves:
            units.operands.add(node)
        elif is_operator(node, "Cast") and (scaled := _scaled_product(node, is_constant)):
            units.inner.update(scaled)
            units.operands.add(scaled[0])
            units.on_integers.update(scaled[1:])
            units.absorbed.update(each for made in scaled[1:] for each in data_readers(made))
        elif is_operator(node, "MatMul") and sources and not reads_dequantized(node):
            units.inner.update(_with_bias(node, is_constant)[:-1])
        elif spelled_out := _spelled_out_norm(node) or _spelled_out_gelu(node):
            units.inner.update(spelled_out[:-1])
            units.absorbed.update(each for each in spelled_out if each is not node)
        if any(map(_is_dequantized, sources)) and (chain := _until_quantized(node, is_constant)):
            units.inner.update(chain)
            if is_operator(node, *_WITH_INTEGER_KERNEL):
                units.on_integers.update(chain, sources)
                units.absorbed.update(sources, chain[1:], data_readers(chain[-1]))
    inner = {node for node in units.inner | units.operands if not _is_returned(node)}
    return Units(inner, units.operands & inner, units.on_integers & inner, units.absorbed)


def as_executed(env: ShapeEnv, units: Units) -> ShapeEnv:
    """For costs: what a fused kernel never makes as floats counts as bytes."""
    values = (value for node in units.on_integers for value in node.outputs if value in env)
    return {**env, **{value: TensorInfo(ir.DataType.UINT8, env[value].shape) for value in values}}


def source_of(node: ir.Node) -> ir.Node | None:
    """The node that makes the first input."""
    return node.inputs[0].producer() if node.inputs and node.inputs[0] else None


def reads_dequantized(node: ir.Node) -> bool:
    """Whether the first input is dequantized, and since then only moved."""
    source = source_of(node)
    while source and is_operator(source, *MOVING):
        source = source_of(source)
    return source is not None and is_operator(source, "DequantizeLinear")


def data_readers(node: ir.Node) -> list[ir.Node]:
    return [each for each in node.successors() if not has_trait(each, Trait.READS_ONLY_SHAPE)]


def _is_returned(node: ir.Node) -> bool:
    return any(value.is_graph_output() for value in node.outputs)


def _is_dequantized(operand: ir.Node) -> bool:
    return operand.op_type != "Mul"


def _followers(node: ir.Node) -> Iterator[ir.Node]:
    """The node's only reader, then that one's, and so on."""
    while len(readers := data_readers(node)) == 1 and not _is_returned(node):
        yield (node := readers[0])


def _adds_bias(node: ir.Node, is_constant: _IsConstant) -> bool:
    return is_operator(node, "Add") and any(map(is_constant, filter(None, node.inputs)))


def _with_bias(node: ir.Node, is_constant: _IsConstant) -> list[ir.Node]:
    bias = next(_followers(node), None)
    return [node, bias] if bias and _adds_bias(bias, is_constant) else [node]


def _until_quantized(operator: ir.Node, is_constant: _IsConstant) -> list[ir.Node]:
    """The operator and what a QuantizeLinear absorbs on its way there. Empty if none follows."""
    chain = [operator]
    for node in _followers(operator):
        if is_operator(node, "QuantizeLinear"):
            return chain if source_of(node) is chain[-1] else []
        if not (is_operator(node, "Clip", "Relu", *MOVING) or _adds_bias(node, is_constant)):
            break
        chain.append(node)
    return []


def _scaled_product(cast: ir.Node, is_constant: _IsConstant) -> list[ir.Node]:
    """The inner nodes of a dynamically quantized product, with the Mul of its scales first."""
    product, scaling = source_of(cast), next(_followers(cast), None)
    if not (product and is_operator(product, "MatMulInteger") and scaling):
        return []
    scales = [each for each in scaling.predecessors() if is_operator(each, "Mul")]
    if not is_operator(scaling, "Mul") or len(scales) != 1:
        return []
    return [*scales, product, cast, *_with_bias(scaling, is_constant)[:-1]]


def _chain_from(first: ir.Node, op_types: Sequence[str]) -> list[ir.Node]:
    """The node and its followers, as far as they are these operators."""
    found = [first] if is_operator(first, op_types[0]) else []
    for op_type, node in zip(op_types[1:] if found else (), _followers(first), strict=False):
        if not is_operator(node, op_type):
            break
        found.append(node)
    return found


def _spelled_out_norm(centred: ir.Node) -> list[ir.Node]:
    """In order, if the node is the Sub of one. It may lack the bias."""
    if not is_operator(centred, "Sub"):
        return []
    means = [each for each in centred.predecessors() if is_operator(each, "ReduceMean")]
    chains = (_chain_from(each, _SPELLED_OUT_NORM) for each in centred.successors())
    rest = max(chains, key=len, default=[])
    return [*means, centred, *rest] if means and len(rest) >= len(_SPELLED_OUT_NORM) - 1 else []


def _spelled_out_gelu(erf: ir.Node) -> list[ir.Node]:
    """In order, if the node is the Erf of one. Exporters halve the input or else the result."""
    chain, scaled = _chain_from(erf, ("Erf", "Add", "Mul", "Mul")), source_of(erf)
    if len(chain) < 3 or not (scaled and is_operator(scaled, "Div", "Mul")):
        return []
    x, factors = scaled.inputs[0], chain[2].predecessors()
    halved = [each for each in factors if is_operator(each, "Mul") and x in each.inputs]
    return [scaled, *halved, *chain[: 3 if halved else 4]]
