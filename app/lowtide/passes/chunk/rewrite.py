"""Applies a plan to a clone of the model, and plans again inside each loop that it writes."""

from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.structure import bodies
from lowtide.passes.chunk.builder import Builder
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import Solved, plan_loops
from lowtide.passes.chunk.scan import write_loop
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.editing import drop_unused

MOST_NESTING = 3


@dataclass(frozen=True)
class LoopSummary:
    root: str
    """A loop within another has the root of the outermost."""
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


def rewrite(
    model: OnnxModel,
    scope: Scope,
    policy: Policy,
    loops: list[Loop],
    solved: Solved | None = None,
) -> Rewrite:
    """`loops` were planned on `scope`, which is the main graph's."""
    clone, sizes = clone_model(model), scope.sizes.copy()
    twins = dict(zip(scope.nodes, clone.ir.graph, strict=True))
    moved = [loop.onto(twins) for loop in loops]
    outline = write_loops(clone.ir.graph, sizes, scope.opset, policy, moved, solved or Solved())
    return Rewrite(clone, sizes, outline)


def write_loops(
    graph: ir.Graph,
    sizes: Sizes,
    opset: int,
    policy: Policy,
    loops: list[Loop],
    solved: Solved,
    levels: int = MOST_NESTING,
) -> tuple[LoopSummary, ...]:
    """Changes the graph and its sizes. In the outline, each loop is followed by those within it."""
    rewriter = _Rewriter(opset, FreshNames(graph), sizes, solved, levels)
    rewriter.apply(graph, policy, loops, ())
    drop_unused(graph)
    return tuple(reversed(rewriter.summaries))


@dataclass
class _Rewriter:
    opset: int
    names: FreshNames
    sizes: Sizes
    solved: Solved
    levels: int
    summaries: list[LoopSummary] = field(default_factory=list)

    def apply(
        self, graph: ir.Graph, policy: Policy, loops: list[Loop], around: tuple[str, ...]
    ) -> None:
        """Latest loop first: replacing a root then reaches the bodies that read it."""
        position = {node: index for index, node in enumerate(graph)}
        for own_body in [body for node in graph for body in bodies(node)]:
            self._plan_inside(own_body, policy, around)
        for loop in loops:
            build, root = Builder(self.opset, self.names, self.sizes), loop.region.root
            written = write_loop(build, loop, position)
            build.splice(root, written.results)
            roots = (*around, str(root.name))
            if len(roots) < self.levels:
                drop_unused(written.body)
                self._plan_inside(written.body, policy.within(), roots)
            nodes, along = len(loop.region.members), loop.region.direction
            self.summaries.append(LoopSummary(roots[0], along, nodes, loop.trips, len(around)))

    def _plan_inside(self, body: ir.Graph, policy: Policy, around: tuple[str, ...]) -> None:
        loops = plan_loops(Scope(body, self.sizes, self.opset), policy, self.solved)
        self.apply(body, policy, loops, around)
