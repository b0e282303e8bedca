"""Applies a plan to a clone of the model, and plans again inside each loop that it writes."""

from dataclasses import dataclass, field, replace

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.structure import bodies
from lowtide.passes.chunk.builder import Builder
from lowtide.passes.chunk.dataflow import Dataflow
from lowtide.passes.chunk.editing import drop_unused
from lowtide.passes.chunk.plan import Loop, Policy, plan_loops
from lowtide.passes.chunk.scan import write_loop
from lowtide.passes.chunk.sizes import Sizes

_MOST_NESTING = 3


@dataclass(frozen=True)
class LoopSummary:
    root: str
    along: str
    nodes: int
    trips: int
    depth: int


@dataclass(frozen=True)
class Rewrite:
    """Postcondition: the same interface and the same function, with every name still unique."""

    model: OnnxModel
    sizes: Sizes
    loops: tuple[LoopSummary, ...]


def rewrite(model: OnnxModel, flow: Dataflow, policy: Policy, loops: list[Loop]) -> Rewrite:
    """`loops` were planned on `flow`, which is the main graph's."""
    clone = clone_model(model)
    graph = clone.ir.graph
    twins = {node.name: node for node in graph}
    rewriter = _Rewriter(flow.opset, FreshNames(graph), flow.sizes.copy())
    moved = [
        replace(loop, region=loop.region.onto(twins), widest=twins[loop.widest.name])
        for loop in loops
    ]
    rewriter.apply(graph, policy, moved, depth=0)
    drop_unused(graph)
    return Rewrite(clone, rewriter.sizes, tuple(reversed(rewriter.summaries)))


@dataclass
class _Rewriter:
    opset: int
    names: FreshNames
    sizes: Sizes
    summaries: list[LoopSummary] = field(default_factory=list)

    def apply(self, graph: ir.Graph, policy: Policy, loops: list[Loop], depth: int) -> None:
        """Latest loop first: replacing a root then reaches the bodies that read it."""
        position = {node: index for index, node in enumerate(graph)}
        for own_body in [body for node in graph for body in bodies(node)]:
            self._plan_inside(own_body, policy, depth)
        for loop in loops:
            build, root = Builder(self.opset, self.names, self.sizes), loop.region.root
            written = write_loop(build, loop, position)
            build.splice(root, written.results)
            if depth + 1 < _MOST_NESTING:
                self._plan_inside(
                    written.body, replace(policy, keep_bytes=policy.chunk_bytes), depth + 1
                )
            nodes, along = len(loop.region.members), loop.region.direction
            summary = LoopSummary(str(root.name), along, nodes, loop.trips, depth)
            self.summaries.append(summary)

    def _plan_inside(self, body: ir.Graph, policy: Policy, depth: int) -> None:
        loops = plan_loops(Dataflow(body, self.sizes, self.opset), policy)
        self.apply(body, policy, loops, depth)
