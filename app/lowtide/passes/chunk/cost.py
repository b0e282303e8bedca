"""The cost model. It only ranks candidates: measurement decides among the best of them."""

from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.lifetimes import buffers_of, listed, peak_and_outputs
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.loops import trips
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.work import FLOPS_PER_BYTE, flops, traffic_bytes
from lowtide.passes.chunk.sizes import Sizes

DISPATCH_WORK = 50_000.0
"""Starting any node takes a microsecond or two: about this many flops."""


_CACHE_BYTES = 8 << 20
_CACHED_SHARE = 0.4
"""Of the time that the same bytes take from memory: why small pieces are often faster."""

_PREPARING = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger", "QLinearConv")
"""Each such node gets a copy of its weights, in the layout that its kernel likes."""


@dataclass(frozen=True)
class Estimate:
    peak_bytes: int
    inner_bytes: int
    """The peak without the model's outputs."""
    output_bytes: int
    prepared_bytes: int
    work: float
    planned_cost: float


def estimate(model: OnnxModel, sizes: Sizes) -> Estimate:
    nodes = model.ir.graph
    facts = sizes.facts(nodes)
    graph = lower(model, facts)
    buffers = buffers_of(graph, listed(graph))
    inner_bytes, output_bytes = peak_and_outputs(graph, buffers)
    preparing = (node for node in nodes.all_nodes() if node.op_type in _PREPARING)
    weights = (v for node in preparing for v in node.inputs if v and sizes.is_constant(v))
    return Estimate(
        peak_bytes=peak_bytes(buffers),
        inner_bytes=inner_bytes,
        output_bytes=output_bytes,
        prepared_bytes=sum(sizes[value].nbytes for value in weights),
        planned_cost=sum(node.cost for node in graph.nodes),
        work=sum(node_work(node, facts, sizes) for node in nodes),
    )


def node_work(node: ir.Node, facts: Facts, sizes: Sizes) -> float:
    """In flops. What is constant is folded when the model loads, and costs a run nothing."""
    if all(map(sizes.is_constant, node.outputs)):
        return 0.0
    if not (inner := bodies(node)):
        traffic = traffic_bytes(node, facts)
        per_byte = FLOPS_PER_BYTE * (_CACHED_SHARE if traffic <= _CACHE_BYTES else 1)
        return DISPATCH_WORK + flops(node, facts) + per_byte * traffic
    return sum(
        trips(node, body, facts) * sum(node_work(each, facts, sizes) for each in body)
        for body in inner
    )
