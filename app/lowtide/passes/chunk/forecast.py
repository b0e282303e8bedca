"""What a plan will cost, without writing it into the model.

One loop of each kind is written, on a copy of its region alone, with the loops within it. That
pattern's costs then take the place of each like root's, and what nobody reads any more is left out.
So the work that grows with the model's depth is a sum, not a rewrite.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from lowtide.graph.costs import Node, Value
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.chunk.cost import Bill, Estimate, Item, itemized
from lowtide.passes.chunk.dataflow import Dataflow
from lowtide.passes.chunk.plan import Loop, Policy, Solved
from lowtide.passes.chunk.rewrite import LoopSummary, write_loops
from lowtide.passes.chunk.sizes import Sizes


@dataclass(frozen=True)
class _Pattern:
    """In its bill, a region's borders and then its root's outputs are named by their positions."""

    bill: Bill
    outline: tuple[LoopSummary, ...]
    widest_bytes: int
    """Of what its body makes. A policy that allows that much puts no loop within it."""


class Forecaster:
    """For a model whose nodes have no bodies of their own."""

    def __init__(self, model: OnnxModel, flow: Dataflow, solved: Solved) -> None:
        self._model, self._flow, self._solved = model, flow, solved
        self._bill = itemized(model, flow.sizes)
        self._constants = constant_values(model.ir)
        self._patterns: dict[Hashable, _Pattern] = {}

    def forecast(
        self, policy: Policy, loops: list[Loop]
    ) -> tuple[Estimate, tuple[LoopSummary, ...]]:
        """The estimate and the outline that `rewrite` would lead to."""
        stand_ins: dict[int, tuple[Item, ...]] = {}
        values = dict(self._bill.values)
        outline: list[LoopSummary] = []
        for loop in reversed(loops):
            root, pattern = loop.region.root, self._pattern(policy, loop)
            bill = _renamed(pattern.bill, loop)
            stand_ins[self._flow.position[root]] = bill.items
            values.update(bill.values)
            outline += (replace(each, root=str(root.name)) for each in pattern.outline)
        items = [
            new for at, own in enumerate(self._bill.items) for new in stand_ins.get(at, (own,))
        ]
        outputs = self._bill.outputs
        return Bill(_needed(items, outputs), values, outputs).total(), tuple(outline)

    def _pattern(self, policy: Policy, loop: Loop) -> _Pattern:
        folded = tuple([value in self._constants for value in loop.region.borders])
        plain = (loop.kind, loop.step, loop.least_step, folded)
        nested = (plain, replace(policy, keep_bytes=policy.chunk_bytes))
        if (known := self._patterns.get(plain)) and known.widest_bytes <= policy.chunk_bytes:
            return known
        if nested not in self._patterns:
            self._patterns[nested] = pattern = self._written(policy, loop)
            if len(pattern.outline) == 1:
                self._patterns[plain] = pattern
        return self._patterns[nested]

    def _written(self, policy: Policy, loop: Loop) -> _Pattern:
        graph, sizes, copy = self._alone(loop)
        outline = write_loops(graph, sizes, self._flow.opset, policy, [copy], self._solved)
        model = OnnxModel(ir.Model(graph, ir_version=self._model.ir.ir_version))
        body = Dataflow(next(iter(graph.subgraphs())), sizes, self._flow.opset)
        bill = itemized(model, sizes)
        telling = tuple(item for item in bill.items if item.reads or item.step)
        widest_bytes = max(map(body.footprint_bytes, body.nodes))
        return _Pattern(replace(bill, items=telling), outline, widest_bytes)

    def _alone(self, loop: Loop) -> tuple[ir.Graph, Sizes, Loop]:
        """The region as a graph. It captures the borders that are neither inputs nor constants."""
        flow, region = self._flow, loop.region
        nodes = sorted([*region.members, *region.whole], key=flow.position.__getitem__)
        inner = (value for node in nodes if node is not region.root for value in node.outputs)
        values = {
            value: ir.Value(name=f"#{at}" if value.name else "")
            for at, value in enumerate([*_interface(loop), *inner])
        }
        copies = {node: _copy(node, values) for node in nodes}
        used = (v for v in region.root.outputs if flow.readers[v] or v.is_graph_output())
        graph = ir.Graph(
            [values[value] for value in region.borders if value.is_graph_input()],
            [values[value] for value in used],
            nodes=copies.values(),
            initializers=[values[value] for value in region.borders if value in self._constants],
            opset_imports=dict(self._model.ir.opset_imports),
        )
        tensors = {
            new.name: tensor for old, new in values.items() if (tensor := flow.sizes.get(old))
        }
        return graph, Sizes(tensors, flow.sizes.probes), loop.onto(copies)


def _interface(loop: Loop) -> list[ir.Value]:
    return [*loop.region.borders, *loop.region.root.outputs]


def _copy(node: ir.Node, values: Mapping[ir.Value, ir.Value]) -> ir.Node:
    return ir.Node(
        node.domain,
        node.op_type,
        [None if value is None else values[value] for value in node.inputs],
        node.attributes.values(),
        outputs=[values[value] for value in node.outputs],
        name=node.name,
    )


def _renamed(bill: Bill, loop: Loop) -> Bill:
    """The pattern's bill, for this loop. It has the values that it makes, and no others."""
    given = {f"#{at}": name_of(value) for at, value in enumerate(_interface(loop))}
    prefix = f"{loop.region.root.name}\0"

    def names(own: Iterable[str]) -> tuple[str, ...]:
        return tuple([given.get(name) or prefix + name for name in own])

    items, values = [], {}
    for item in bill.items:
        reads, step = names(item.reads), item.step
        if step:
            outputs = names(step.outputs)
            for name, value in zip(
                outputs, map(bill.values.__getitem__, step.outputs), strict=True
            ):
                values[name] = Value(0, *names([value.alias_of])) if value.alias_of else value
            step = Node(prefix + step.name, step.op, reads, outputs, step.cost)
        items.append(Item(reads, names(item.made), step, item.work, item.prepared_bytes))
    return Bill(tuple(items), values, names(bill.outputs))


def _needed(items: list[Item], outputs: Iterable[str]) -> tuple[Item, ...]:
    read, kept = set(outputs), []
    for item in reversed(items):
        if not read.isdisjoint(item.made):
            read.update(item.reads)
            kept.append(item)
    return tuple(reversed(kept))
