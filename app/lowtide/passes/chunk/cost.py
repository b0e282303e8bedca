"""The cost model. It only ranks candidates: measurement decides among the best of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed, peak_and_outputs
from lowtide.graph.onnx.control_flow import trips
from lowtide.graph.onnx.costs import cached_cost, cost, unpacked_slowdown
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import reads, with_nested
from lowtide.graph.onnx.quantization import Units, as_executed, find_units
from lowtide.graph.onnx.structure import bodies, name_of, results_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import PACKED_INPUTS
from lowtide.passes.chunk.sizes import Sizes

DISPATCH_WORK = 50_000.0
"""Starting any node takes a microsecond or two: about this many flops."""

_PREPARING = {"Conv", "FusedConv", *PACKED_INPUTS}
"""Each such node gets a copy of its weights, in the layout that its kernel likes."""


@dataclass(frozen=True)
class Estimate:
    peak_bytes: int
    inner_bytes: int
    """The peak without the model's outputs."""
    output_bytes: int
    prepared_bytes: int
    """The copies of weights that a runtime makes for its kernels."""
    looped_bytes: int
    """Those of them that are for kernels in a body."""
    work: float
    """In flops, with dispatch and caches counted."""
    planned_cost: float
    """As the cost graph counts it."""
    nodes: int
    """The number of nodes in the model, those in bodies included."""
    loops: int = 0
    """How many a rewrite has written."""


class NodeCost(NamedTuple):
    """What one node of the main graph costs. A constant is no step of a run."""

    reads: tuple[str, ...]
    made: tuple[str, ...]
    step: Node | None
    cost: float
    """As a node of a body, where the planned cost counts constants too."""
    work: float
    prepared_bytes: int
    nodes: int


@dataclass(frozen=True)
class CostBreakdown:
    """A model's costs node by node, so that those of a part can be exchanged."""

    items: tuple[NodeCost, ...]
    values: Mapping[str, Value]
    outputs: tuple[str, ...]

    def total(self) -> Estimate:
        steps = tuple(item.step for item in self.items if item.step)
        read = {name for step in steps for name in step.inputs}.union(self.outputs)
        given = read.difference(name for step in steps for name in step.outputs)
        graph = CostGraph(tuple(given), self.outputs, self.values, steps)
        buffers = buffers_of(graph, listed(graph))
        inner_bytes, output_bytes = peak_and_outputs(graph, buffers)
        return Estimate(
            peak_bytes=peak_bytes(buffers),
            inner_bytes=inner_bytes,
            output_bytes=output_bytes,
            prepared_bytes=sum(item.prepared_bytes for item in self.items),
            looped_bytes=sum(item.prepared_bytes for item in self.items if item.nodes > 1),
            planned_cost=sum(step.cost for step in steps),
            work=sum(item.work for item in self.items),
            nodes=sum(item.nodes for item in self.items),
        )


def estimate(model: OnnxModel, sizes: Sizes) -> Estimate:
    return cost_breakdown(model, sizes).total()


def cost_breakdown(model: OnnxModel, sizes: Sizes) -> CostBreakdown:
    units = find_units(model.ir.graph.all_nodes(), sizes.is_constant)
    env = as_executed(sizes.env(model.ir.graph), units)
    graph = lower(model, env)
    steps = {step.name: replace(step, after=()) if step.after else step for step in graph.nodes}

    def item(node: ir.Node) -> NodeCost:
        step = steps.get(str(node.name))
        read = step.inputs if step else tuple(map(name_of, reads(node)))
        made = tuple(map(name_of, results_of(node)))
        planned = step.cost if step else cost(node, env)
        work, nodes = node_work(node, env, sizes, units), list(with_nested(node))
        return NodeCost(read, made, step, planned, work, _prepared_bytes(nodes, sizes), len(nodes))

    return CostBreakdown(tuple(map(item, model.ir.graph)), graph.values, graph.outputs)


def _prepared_bytes(nodes: list[ir.Node], sizes: Sizes) -> int:
    preparing = (each for each in nodes if each.op_type in _PREPARING)
    weights = (v for each in preparing for v in each.inputs if v and sizes.is_constant(v))
    return sum(sizes[value].nbytes for value in weights)


def node_work(node: ir.Node, env: ShapeEnv, sizes: Sizes, units: Units) -> float:
    """In flops. What is constant is folded while loading, and what is absorbed is not run."""
    if node in units.absorbed or all(map(sizes.is_constant, node.outputs)):
        return 0.0
    if not (inner := bodies(node)):
        return DISPATCH_WORK + cached_cost(node, env) * unpacked_slowdown(node, sizes.is_constant)
    return sum(
        trips(node, body, env) * sum(node_work(each, env, sizes, units) for each in body)
        for body in inner
    )
