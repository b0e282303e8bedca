"""Estimates what a plan will cost, without writing it into the model.

One loop of each kind is written, on an excerpt: a copy of its region alone. Its costs then take the
place of each like root's, and nodes that nobody reads any more are left out. The loops within a
loop are estimated in the same way, so a loop around all layers is written once, whatever the
policies go on to do inside it.
"""

from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.costs import Node, Value
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import constant_values
from lowtide.graph.onnx.structure import copy_node, name_of
from lowtide.passes.chunk.cost import CostBreakdown, NodeCost, cost_breakdown
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import Planner, PlanningMemo
from lowtide.passes.chunk.rewrite import MOST_NESTING, LoopWriter
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.onnx_program import LoopSummary

_COSTING_EFFORT = 3
"""For each node of the graph. See `PlanningMemo.effort`."""


class PlanCost(NamedTuple):
    costs: CostBreakdown
    outline: tuple[LoopSummary, ...]


@dataclass
class Estimator:
    """For a graph whose nodes have no bodies. `levels` is how deep its loops may nest."""

    model: OnnxModel
    scope: Scope
    solved: PlanningMemo
    levels: int = MOST_NESTING

    def __post_init__(self) -> None:
        self._plain: dict[Hashable, tuple[PlanCost, Estimator]] = {}
        self._sampled_kinds: dict[Hashable, int] = {}
        self._nested: dict[Hashable, PlanCost] = {}

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.scope, self.solved)

    @cached_property
    def costs(self) -> CostBreakdown:
        return cost_breakdown(self.model, self.scope.sizes)

    def estimate(self, policy: Policy, loops: list[Loop]) -> PlanCost:
        """The costs and the outline that `rewrite` would lead to."""
        self.solved.effort += _COSTING_EFFORT * len(self.scope.nodes)
        replacements: dict[int, tuple[NodeCost, ...]] = {}
        values, outputs = dict(self.costs.values), self.costs.outputs
        outline: list[LoopSummary] = []
        for loop in reversed(loops):
            root, pattern = loop.region.root, self._pattern(policy.within(), loop)
            costs = _renamed_for(loop, pattern.costs)
            replacements[self.scope.position[root]] = costs.items
            values.update(costs.values)
            outline += (replace(each, root=str(root.name)) for each in pattern.outline)
        items = [
            new for at, own in enumerate(self.costs.items) for new in replacements.get(at, (own,))
        ]
        return PlanCost(CostBreakdown(_needed(items, outputs), values, outputs), tuple(outline))

    @cached_property
    def _constants(self) -> set[ir.Value]:
        return constant_values(self.model.ir)

    def _pattern(self, policy: Policy, loop: Loop) -> PlanCost:
        folded = tuple([value in self._constants for value in loop.region.borders])
        if (exact := (loop.kind, loop.region.direction)) not in self._sampled_kinds:
            self._sampled_kinds[exact] = self.planner.cones.sampled_kind_of(loop.region)
        kind = (self._sampled_kinds[exact], loop.step, loop.least_step, folded)
        if kind not in self._plain:
            self._plain[kind] = self._written(policy, loop, levels=1)
        if (kind, policy) not in self._nested:
            self._nested[kind, policy] = self._with_inner_loops(policy, loop, *self._plain[kind])
        return self._nested[kind, policy]

    def _with_inner_loops(
        self, policy: Policy, loop: Loop, plain: PlanCost, body: "Estimator"
    ) -> PlanCost:
        if not body.levels or loop.region.carried or not (inner := body.planner.loops(policy)):
            return plain
        if any(map(_carries, (loop, *inner))):
            return self._written(policy, loop, levels=self.levels)[0]
        costs, outline = body.estimate(policy, inner)
        deeper = (replace(each, depth=each.depth + 1) for each in outline)
        return PlanCost(
            _with_body(plain.costs, loop.trips, body.costs, costs),
            (*plain.outline, *deeper),
        )

    def _written(self, policy: Policy, loop: Loop, levels: int) -> tuple[PlanCost, "Estimator"]:
        """The loop's costs, and an estimator for its body."""
        graph, sizes, copy = _excerpt_of(self.scope, loop, self._constants)
        opset = self.scope.opset
        writer = LoopWriter(graph, sizes, opset, self.solved, levels, computes_guards=False)
        outline = writer.write(policy, [copy])
        written = PlanCost(cost_breakdown(self._model_of(graph), sizes), outline)
        body = next(iter(graph.subgraphs()))
        for name in list(graph.initializers):  # So that the body alone knows its constants.
            body.initializers[name] = graph.initializers.pop(name)
        scope = Scope(body, sizes, opset)
        return written, Estimator(self._model_of(body), scope, self.solved, self.levels - 1)

    def _model_of(self, graph: ir.Graph) -> OnnxModel:
        return OnnxModel(ir.Model(graph, ir_version=self.model.ir.ir_version))


def _carries(loop: Loop) -> bool:
    """A carried value lives across the edge of a body, where that body's costs miss it."""
    reduction = loop.region.reduction
    return bool(loop.region.carried or (reduction and reduction.combine == "carry"))


def _with_body(
    costs: CostBreakdown, trips: int, old: CostBreakdown, new: CostBreakdown
) -> CostBreakdown:
    """The costs of an excerpt, if its loop's body went from `old` to `new`."""
    at, scan, step = next(
        (at, item, item.step)
        for at, item in enumerate(costs.items)
        if item.step and item.step.op == "Scan"
    )
    added = sum(item.cost for item in new.items) - sum(item.cost for item in old.items)
    step, total = replace(step, cost=step.cost + trips * added), new.total()
    work, nodes = trips * total.work, 1 + total.nodes
    scan = NodeCost(scan.reads, scan.made, step, step.cost, work, total.prepared_bytes, nodes)
    scratch = dict.fromkeys(step.outputs[len(scan.made) :], Value(total.peak_bytes))
    items = (*costs.items[:at], scan, *costs.items[at + 1 :])
    return CostBreakdown(items, {**costs.values, **scratch}, costs.outputs)


def _needed(items: list[NodeCost], outputs: Iterable[str]) -> tuple[NodeCost, ...]:
    read, kept = set(outputs), []
    for item in reversed(items):
        if not read.isdisjoint(item.made):
            read.update(item.reads)
            kept.append(item)
    return tuple(reversed(kept))


def _excerpt_of(scope: Scope, loop: Loop, constants: Set[ir.Value]) -> tuple[ir.Graph, Sizes, Loop]:
    """A copy of one region. Values are named by position: the borders, then the root's outputs.

    The graph captures those borders that are neither inputs nor constants.
    """
    region = loop.region
    nodes = sorted([*region.members, *region.whole], key=scope.position.__getitem__)
    inner = (value for node in nodes if node is not region.root for value in node.outputs)
    values = {
        value: ir.Value(name=f"#{at}" if value.name else "")
        for at, value in enumerate([*_interface(loop), *inner])
    }
    copies = {node: _copy(node, values) for node in nodes}
    used = (v for v in region.root.outputs if scope.readers[v] or v.is_graph_output())
    fed = (value for value in region.borders if value.is_graph_input() and value not in constants)
    graph = ir.Graph(
        [values[value] for value in fed],
        [values[value] for value in used],
        nodes=copies.values(),
        initializers=[values[value] for value in region.borders if value in constants],
    )
    tensors = {new.name: tensor for old, new in values.items() if (tensor := scope.sizes.get(old))}
    return graph, Sizes(tensors), loop.onto(copies)


def _renamed_for(loop: Loop, costs: CostBreakdown) -> CostBreakdown:
    """An excerpt's costs under a like loop's names, with only the values that it makes."""
    given = {f"#{at}": name_of(value) for at, value in enumerate(_interface(loop))}
    prefix = f"{loop.region.root.name}\0"

    def names(own: tuple[str, ...]) -> tuple[str, ...]:
        return tuple([given.get(name) or prefix + name for name in own])

    items, values = [], {}
    for item in costs.items:
        reads, step = names(item.reads), item.step
        if step:
            outputs = names(step.outputs)
            for name, own in zip(outputs, step.outputs, strict=True):
                base = costs.values[own].alias_of
                values[name] = Value(alias_of=names((base,))[0]) if base else costs.values[own]
            step = Node(prefix + step.name, step.op, reads, outputs, step.cost)
        items.append(item._replace(reads=reads, made=names(item.made), step=step))
    return CostBreakdown(tuple(items), values, names(costs.outputs))


def _interface(loop: Loop) -> list[ir.Value]:
    return [*loop.region.borders, *loop.region.root.outputs]


def _copy(node: ir.Node, values: Mapping[ir.Value, ir.Value]) -> ir.Node:
    inputs = [value and values[value] for value in node.inputs]
    return copy_node(node, inputs, [values[value] for value in node.outputs], node.name)
