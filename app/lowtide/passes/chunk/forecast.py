"""What a plan will cost, without writing it into the model.

One loop of each kind is written, on an excerpt. Its costs then take the place of each like root's,
and what nobody reads any more is left out. The loops within a loop are forecast in the same way,
so a loop around all layers is written once, whatever the policies go on to do inside it.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.costs import Value
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import constant_values
from lowtide.passes.chunk.cost import Bill, Item, itemized
from lowtide.passes.chunk.excerpt import billed_to, excerpt_of
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import Planner, Solved
from lowtide.passes.chunk.rewrite import MOST_NESTING, LoopWriter
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.onnx_program import LoopSummary

_COSTING_EFFORT = 3
"""For each node of the graph. See `Solved.effort`."""


class Forecast(NamedTuple):
    bill: Bill
    outline: tuple[LoopSummary, ...]


@dataclass
class Forecaster:
    """For a graph whose nodes have no bodies. `levels` is how deep its loops may nest."""

    model: OnnxModel
    scope: Scope
    solved: Solved
    levels: int = MOST_NESTING

    def __post_init__(self) -> None:
        self._plain: dict[Hashable, tuple[Forecast, Forecaster]] = {}
        self._sampled_kinds: dict[Hashable, int] = {}
        self._nested: dict[Hashable, Forecast] = {}

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.scope, self.solved)

    @cached_property
    def bill(self) -> Bill:
        return itemized(self.model, self.scope.sizes)

    def forecast(self, policy: Policy, loops: list[Loop]) -> Forecast:
        """The bill and the outline that `rewrite` would lead to."""
        self.solved.effort += _COSTING_EFFORT * len(self.scope.nodes)
        stand_ins: dict[int, tuple[Item, ...]] = {}
        values, outputs = dict(self.bill.values), self.bill.outputs
        outline: list[LoopSummary] = []
        for loop in reversed(loops):
            root, pattern = loop.region.root, self._pattern(policy.within(), loop)
            bill = billed_to(loop, pattern.bill)
            stand_ins[self.scope.position[root]] = bill.items
            values.update(bill.values)
            outline += (replace(each, root=str(root.name)) for each in pattern.outline)
        items = [new for at, own in enumerate(self.bill.items) for new in stand_ins.get(at, (own,))]
        return Forecast(Bill(_needed(items, outputs), values, outputs), tuple(outline))

    @cached_property
    def _constants(self) -> set[ir.Value]:
        return constant_values(self.model.ir)

    def _pattern(self, policy: Policy, loop: Loop) -> Forecast:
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
        self, policy: Policy, loop: Loop, plain: Forecast, body: "Forecaster"
    ) -> Forecast:
        if not body.levels or loop.region.carried or not (inner := body.planner.loops(policy)):
            return plain
        if any(map(_carries, (loop, *inner))):
            return self._written(policy, loop, levels=self.levels)[0]
        bill, outline = body.forecast(policy, inner)
        deeper = (replace(each, depth=each.depth + 1) for each in outline)
        return Forecast(
            _with_body(plain.bill, loop.trips, body.bill, bill), (*plain.outline, *deeper)
        )

    def _written(self, policy: Policy, loop: Loop, levels: int) -> tuple[Forecast, "Forecaster"]:
        """The loop's forecast, and a forecaster for its body."""
        excerpt, opset = excerpt_of(self.scope, loop, self._constants), self.scope.opset
        graph, sizes = excerpt.graph, excerpt.sizes
        writer = LoopWriter(graph, sizes, opset, self.solved, levels, computes_guards=False)
        outline = writer.write(policy, [excerpt.loop])
        written = Forecast(itemized(self._model_of(graph), sizes), outline)
        body = next(iter(graph.subgraphs()))
        for name in list(graph.initializers):  # So that the body alone knows its constants.
            body.initializers[name] = graph.initializers.pop(name)
        scope = Scope(body, sizes, opset)
        return written, Forecaster(self._model_of(body), scope, self.solved, self.levels - 1)

    def _model_of(self, graph: ir.Graph) -> OnnxModel:
        return OnnxModel(ir.Model(graph, ir_version=self.model.ir.ir_version))


def _carries(loop: Loop) -> bool:
    """A carried value lives across the edge of a body, which no bill of that body shows."""
    reduction = loop.region.reduction
    return bool(loop.region.carried or (reduction and reduction.combine == "carry"))


def _with_body(bill: Bill, trips: int, old: Bill, new: Bill) -> Bill:
    """The bill of an excerpt, if its loop's body went from `old` to `new`."""
    at, scan, step = next(
        (at, item, item.step)
        for at, item in enumerate(bill.items)
        if item.step and item.step.op == "Scan"
    )
    added = sum(item.cost for item in new.items) - sum(item.cost for item in old.items)
    step, total = replace(step, cost=step.cost + trips * added), new.total()
    work, nodes = trips * total.work, 1 + total.nodes
    scan = Item(scan.reads, scan.made, step, step.cost, work, total.prepared_bytes, nodes)
    scratch = dict.fromkeys(step.outputs[len(scan.made) :], Value(total.peak_bytes))
    items = (*bill.items[:at], scan, *bill.items[at + 1 :])
    return Bill(items, {**bill.values, **scratch}, bill.outputs)


def _needed(items: list[Item], outputs: Iterable[str]) -> tuple[Item, ...]:
    read, kept = set(outputs), []
    for item in reversed(items):
        if not read.isdisjoint(item.made):
            read.update(item.reads)
            kept.append(item)
    return tuple(reversed(kept))
