"""Applies a plan to a clone of the model, and plans again inside each loop that it writes."""

from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import resize_sizes
from lowtide.graph.onnx.structure import FreshNames, bodies
from lowtide.graph.onnx.symbolic import Guards
from lowtide.passes.chunk.builder import SizedBuilder
from lowtide.passes.chunk.guards import Check, GuardWriter, with_fallback
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import PlanningMemo, plan_loops
from lowtide.passes.chunk.scan import write_loop
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes, declare_length
from lowtide.passes.edits import drop_unused
from lowtide.passes.onnx_program import LoopSummary

MOST_NESTING = 3

_WRITING_EFFORT = 120
"""For each node that is written, and then costed. See `PlanningMemo.effort`."""

_NODES_AROUND_A_LOOP = 10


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
    solved: PlanningMemo | None = None,
) -> Rewrite:
    """`loops` were planned on `scope`, which is the main graph's."""
    clone, sizes = clone_model(model), scope.sizes.copy()
    counterparts = dict(zip(scope.nodes, clone.ir.graph, strict=True))
    moved = [loop.onto(counterparts) for loop in loops]
    writer = LoopWriter(clone.ir.graph, sizes, scope.opset, solved or PlanningMemo())
    summaries = writer.write(policy, moved)
    for _, target in resize_sizes(clone.ir.graph):
        declare_length(target, sizes.get(target))
    return Rewrite(clone, sizes, summaries)


@dataclass
class LoopWriter:
    """Writes loops into a graph, in place, and records the new values' sizes."""

    graph: ir.Graph
    sizes: Sizes
    opset: int
    solved: PlanningMemo
    levels: int = MOST_NESTING
    computes_guards: bool = True
    """An excerpt lacks the values that guards read, and captures their outcome instead."""

    def __post_init__(self) -> None:
        self._names = FreshNames(self.graph)
        values = ir.convenience.create_value_mapping
        self._sources = values(self.graph) if self.computes_guards else None
        self._summaries: list[LoopSummary] = []

    def write(self, policy: Policy, loops: list[Loop]) -> tuple[LoopSummary, ...]:
        """Returns a summary of each loop, followed by those of the loops within it."""
        self._apply(self.graph, policy, loops, (), {})
        drop_unused(self.graph)
        return tuple(reversed(self._summaries))

    def _apply(
        self,
        graph: ir.Graph,
        policy: Policy,
        loops: list[Loop],
        around: tuple[str, ...],
        checks: dict[Guards, Check],
    ) -> None:
        """Latest loop first: replacing a root then reaches the bodies that read it."""
        position = {node: index for index, node in enumerate(graph)}
        for own_body in [body for node in graph for body in bodies(node)]:
            self._plan_inside(own_body, policy, around, {})
        guards = {loop.region.root: loop.region.guards(self.sizes) for loop in reversed(loops)}
        checker = GuardWriter(self._builder(), checks)
        holds = {root: checker.check(each, root).holds for root, each in guards.items() if each}
        for loop in loops:
            region, root = loop.region, loop.region.root
            nodes = sorted([*region.members, *region.whole], key=position.__getitem__)
            body = self._replace_root(loop, nodes, guards[root], holds.get(root))
            roots = (*around, str(root.name))
            if len(roots) < self.levels and not region.carried:
                drop_unused(body)
                known = {guards[root]: checks[guards[root]]} if root in holds else {}
                self._plan_inside(body, policy.within(), roots, known)
            self._fix_resize_lengths(body)
            summary = LoopSummary(
                roots[0], region.direction, len(region.members), loop.trips, len(around)
            )
            self._summaries.append(summary)

    def _replace_root(
        self, loop: Loop, nodes: list[ir.Node], guards: Guards, holds: ir.Value | None
    ) -> ir.Graph:
        """Puts a loop in the place of the region's root, and returns the loop's body."""
        build = self._builder()
        has_ranks = all(each.has_proven_rank for each in loop.region.tensors(self.sizes))
        if holds is None or (has_ranks and not loop.region.carried):
            body, results = write_loop(build, loop, nodes, guards, holds)
        else:
            body, results = write_loop(build, loop, nodes, frozenset(), None)
            build, results = with_fallback(build, results, nodes, holds)
        build.splice(loop.region.root, results)
        self.solved.effort += _WRITING_EFFORT * (len(body) + _NODES_AROUND_A_LOOP)
        return body

    def _fix_resize_lengths(self, body: ir.Graph) -> None:
        """A body declares its pieces' ranks, so onnxruntime needs the length of a Resize's sizes.

        At those ranks only the sample's length is valid, so sizes of an unproven one get that.
        """
        for node, target in resize_sizes(body):
            vector = self.sizes.get(target)
            if vector and not vector.has_proven_shape:
                build, length = self._builder(), vector.info.elements
                fixed = build.index_op("Reshape", target, build.ints(length), length=length)
                build.insert_before(node)
                node.replace_input_with(3, fixed)

    def _builder(self) -> SizedBuilder:
        return SizedBuilder(self._names, self.opset, self.sizes, self._sources)

    def _plan_inside(
        self, body: ir.Graph, policy: Policy, around: tuple[str, ...], checks: dict[Guards, Check]
    ) -> None:
        loops = plan_loops(Scope(body, self.sizes, self.opset), policy, self.solved)
        self._apply(body, policy, loops, around, checks)
