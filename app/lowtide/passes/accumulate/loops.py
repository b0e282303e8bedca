"""Moves the nodes that work on a micro-batch into Loops, which give the totals and gradients."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR, draws_numbers, fixed_tensor
from lowtide.passes.accumulate.batch_axis import Unsplittable, ancestors
from lowtide.passes.accumulate.micro_batch import MicroBatch, Total
from lowtide.passes.builder import INLINED_BYTES, Term, TermBuilder
from lowtide.passes.edits import dependents


@dataclass(frozen=True)
class Trips:
    """Micro-batches of `size` examples, of which the first lacks `slack`: vectors of one.

    The short one comes first because a loop's memory is planned at its middle trip.
    """

    size: Term
    count: Term
    slack: Term
    even_size: int | None
    """The size, if it is the same in every trip of every run."""

    def examples(self, trip: Term) -> Term:
        if self.even_size:
            return trip * self.even_size + np.arange(self.even_size)
        first = trip * self.size - self.slack
        bounds = (each.op("Squeeze") for each in (first.op("Max", 0), first + self.size))
        return trip.build.op("Range", *bounds, 1)


class Body:
    """Builds a Loop's body. `values` maps the main graph's values to their copies in it."""

    def __init__(self, build: TermBuilder, trips: Trips, learned: Set[ir.Value]) -> None:
        self.build, self._learned = build, learned
        self.values: dict[ir.Value, ir.Value] = {}
        self._trip = self.input(ir.DataType.INT64, "trip", ir.Shape([]))
        self._going = self.input(ir.DataType.BOOL, "going", ir.Shape([]))
        self.examples = trips.examples(self._trip)

    def input(self, dtype: ir.DataType, stem: str, shape: ir.Shape | None = None) -> Term:
        value = ir.Value(name=self.build.names.like(stem), type=ir.TensorType(dtype), shape=shape)
        return Term(value, dtype, self.build)

    def own(self, term: Term) -> Term:
        return Term(self._read(term.value), term.dtype, self.build)

    def copy(self, node: ir.Node) -> None:
        copy = self.build.copy(node, [value and self._read(value) for value in node.inputs])
        self.values.update(zip(node.outputs, copy.outputs, strict=True))

    def graph(self, carried: Sequence[Term], results: Sequence[Term]) -> ir.Graph:
        outputs: list[ir.Value] = []
        for term in (self._going, *results):
            while term.value in outputs or term.value.producer() is None or term.value.graph:
                term = term.op("Identity")
            term.value.type = ir.TensorType(term.dtype)
            outputs.append(term.value)
        inputs = [term.value for term in (self._trip, self._going, *carried)]
        return self.build.graph("micro_batch", inputs, outputs)

    def _read(self, value: ir.Value) -> ir.Value:
        if value in self.values:
            return self.values[value]
        tensor = fixed_tensor(value)
        if tensor is None or tensor.nbytes > INLINED_BYTES or value in self._learned:
            return value
        return self.build.constant(tensor.numpy())


def write_loops(micro: MicroBatch, trips: Trips, shares: Mapping[Term, Term]) -> list[Term]:
    """For each weight, the sum of its shares. Totals that those need come from earlier loops."""
    graph = micro.forward.graph
    loops = _Loops(micro, trips, dependents(graph, [micro.examples.value]))
    parts = (total.part for total in micro.totals.values())
    loops.settle([term.value for term in (*shares.values(), *parts)])
    sums = loops.write(list(loops.pending.values()), shares)
    graph.inputs.remove(micro.examples.value)
    return sums


class _Loops:
    def __init__(self, micro: MicroBatch, trips: Trips, inner: list[ir.Node]) -> None:
        self._micro, self._trips, self._inner = micro, trips, inner
        self._graph, self._build = micro.forward.graph, micro.build
        self.pending = {total.whole: total for total in micro.totals.values()}

    def settle(self, results: Sequence[ir.Value]) -> None:
        """Write a loop for the totals that the results are computed from, if there are any."""
        needed = ancestors(results)
        if not (totals := [total for whole, total in self.pending.items() if whole in needed]):
            return
        parts = [total.part.value for total in totals]
        self.settle(parts)
        if drawing := next(filter(draws_numbers, self._nodes_for(parts)), None):
            raise Unsplittable(
                f"the loss is no plain sum or mean, so node {drawing.name} would have to draw the "
                "same random numbers twice."
            )
        self.write([total for total in totals if total.whole in self.pending], {})

    def write(self, totals: Sequence[Total], shares: Mapping[Term, Term]) -> list[Term]:
        """One loop, which defines the totals and gives the sum of each weight's shares."""
        outer = self._build
        outer.prefix = "accumulate/"
        inner = replace(outer, prefix="micro/")
        body = Body(inner, self._trips, self._micro.forward.learned)
        body.values[self._micro.examples.value] = body.examples.value
        results = [*shares.values(), *(total.part for total in totals)]
        for node in self._nodes_for([term.value for term in results]):
            body.copy(node)
        carried = [body.input(weight.dtype, "sum") for weight in shares]
        sums = [so_far + body.own(s) for so_far, s in zip(carried, shares.values(), strict=True)]
        stacked = [self._stackable(body, total) for total in totals]
        zeros = [outer.filled(0, weight.dtype, weight.op("Shape")) for weight in shares]
        inputs = [self._trips.count.op("Squeeze"), outer.term(np.array(True)), *zeros]
        loop = outer.node(
            "Loop",
            *(term.value for term in inputs),
            outputs=[outer.value("accumulated") for _ in results],
            name="accumulate",
            body=body.graph(carried, [*sums, *stacked]),
        )
        self._graph.extend(outer.taken())
        made = [replace(term, value=v) for term, v in zip(results, loop.outputs, strict=True)]
        for total, stack in zip(totals, made[len(shares) :], strict=True):
            self._define(total.whole, self._whole(total, stack))
        return made[: len(shares)]

    def _nodes_for(self, results: Sequence[ir.Value]) -> list[ir.Node]:
        needed = ancestors(results)
        return [node for node in self._inner if not needed.isdisjoint(node.outputs)]

    def _rank(self, total: Total) -> int:
        return len(self._micro.forward.sizes[total.whole].shape)

    def _stackable(self, body: Body, total: Total) -> Term:
        """The part with its examples' axis first, and padded in front in the short trip."""
        part = body.own(total.part)
        if total.layout is None:
            return part
        part = part.swapped(0, total.layout.axis, self._rank(total))
        if self._trips.even_size:
            return part
        rows = part.op("Shape")[:1]
        full = rows * self._trips.size // body.examples.op("Shape")
        return part.op("Gather", (body.build.counted(full) - (full - rows)).op("Max", 0))

    def _whole(self, total: Total, stack: Term) -> Term:
        if total.layout is None:
            return stack.sum([0])
        shape, trips = stack.op("Shape"), self._trips
        joined = stack.reshaped(shape[:1] * shape[1:2], shape[2:])
        if not trips.even_size:
            joined = joined.sliced(shape[1:2] // trips.size * trips.slack, [FAR], [0])
        return joined.swapped(0, total.layout.axis, self._rank(total))

    def _define(self, whole: ir.Value, result: Term) -> None:
        del self.pending[whole]
        self._graph.inputs.remove(whole)
        self._build.node("Identity", result.value, outputs=[whole], name="total")
        self._graph.extend(self._build.taken())
