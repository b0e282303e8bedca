"""The cost model. It only ranks candidates: measurement decides among the best of them."""

from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.loops import trips
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.work import cost
from lowtide.passes.chunk.sizes import Sizes

DISPATCH_WORK = 50_000.0
"""Starting any node takes a microsecond or two: about this many flops."""


@dataclass(frozen=True)
class Estimate:
    peak_bytes: int
    work: float


def estimate(model: OnnxModel, sizes: Sizes) -> Estimate:
    facts = sizes.facts(model.ir.graph)
    graph = lower(model, facts)
    work = sum(node_work(node, facts, sizes) for node in model.ir.graph)
    return Estimate(peak_bytes(buffers_of(graph, listed(graph))), work)


def node_work(node: ir.Node, facts: Facts, sizes: Sizes) -> float:
    """In flops. What is constant is folded when the model loads, and costs a run nothing."""
    if all(map(sizes.is_constant, node.outputs)):
        return 0.0
    if not (inner := bodies(node)):
        return DISPATCH_WORK + cost(node, facts)
    return sum(
        trips(node, body, facts) * sum(node_work(each, facts, sizes) for each in body)
        for body in inner
    )
