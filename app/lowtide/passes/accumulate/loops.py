"""Moves the nodes that work on a micro-batch into Loops, which give the totals and gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR, draws_numbers, reads
from lowtide.passes.accumulate.body import Body, Trips
from lowtide.passes.accumulate.flow import Unsplittable, ancestors
from lowtide.passes.accumulate.micro import Micro, Total
from lowtide.passes.builder import Term, Writer


def write_loops(micro: Micro, trips: Trips, shares: Mapping[Term, Term]) -> list[Term]:
    """For each weight, the sum of its shares. Totals that those need come from earlier loops."""
    graph = micro.survey.graph
    loops = _Loops(micro, trips, _readers_of(graph, micro.examples.value))
    parts = (total.part for total in micro.totals.values())
    loops.settle([term.value for term in (*shares.values(), *parts)])
    sums = loops.write(list(loops.pending.values()), shares)
    graph.inputs.remove(micro.examples.value)
    return sums


def _readers_of(graph: ir.Graph, source: ir.Value) -> list[ir.Node]:
    reached, readers = {source}, []
    for node in graph:
        if not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
            readers.append(node)
    return readers


class _Loops:
    def __init__(self, micro: Micro, trips: Trips, inner: list[ir.Node]) -> None:
        self._micro, self._trips, self._inner = micro, trips, inner
        self._graph, self._writer = micro.survey.graph, micro.writer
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
        outer = self._writer
        outer.stem = "accumulate"
        inner = Writer(outer.opset, outer.names, stem="micro")
        body = Body(inner, self._trips, self._micro.survey.learned)
        body.values[self._micro.examples.value] = body.examples.value
        results = [*shares.values(), *(total.part for total in totals)]
        for node in self._nodes_for([term.value for term in results]):
            body.copy(node)
        carried = [body.input(weight.dtype, "sum") for weight in shares]
        sums = [so_far + body.own(s) for so_far, s in zip(carried, shares.values(), strict=True)]
        stacked = [self._stackable(body, total) for total in totals]
        zeros = [outer.filled(0, weight.dtype, weight.op("Shape")) for weight in shares]
        inputs = [self._trips.count.op("Squeeze"), outer.term(np.array(True)), *zeros]
        loop = ir.node(
            "Loop",
            [term.value for term in inputs],
            {"body": body.graph(carried, [*sums, *stacked])},
            outputs=[ir.Value(name=outer.names.like("accumulated")) for _ in results],
            name=outer.names.like("accumulate"),
        )
        self._graph.extend([*outer.taken(), loop])
        made = [replace(term, value=v) for term, v in zip(results, loop.outputs, strict=True)]
        for total, stack in zip(totals, made[len(shares) :], strict=True):
            self._define(total.whole, self._whole(total, stack))
        return made[: len(shares)]

    def _nodes_for(self, results: Sequence[ir.Value]) -> list[ir.Node]:
        needed = ancestors(results)
        return [node for node in self._inner if not needed.isdisjoint(node.outputs)]

    def _rank(self, total: Total) -> int:
        return len(self._micro.survey.sizes[total.whole].shape)

    def _stackable(self, body: Body, total: Total) -> Term:
        """The examples' axis first and, in the short trip, filled up in front."""
        part = body.own(total.part)
        if total.place is None:
            return part
        part = part.swapped(0, total.place.axis, self._rank(total))
        if self._trips.even_size:
            return part
        rows = part.op("Shape")[:1]
        full = rows * self._trips.size // body.examples.op("Shape")
        return part.op("Gather", (body.writer.counted(full) - (full - rows)).op("Max", 0))

    def _whole(self, total: Total, stack: Term) -> Term:
        if total.place is None:
            return stack.sum([0])
        shape, trips = stack.op("Shape"), self._trips
        joined = stack.reshaped(shape[:1] * shape[1:2], shape[2:])
        if not trips.even_size:
            joined = joined.sliced(shape[1:2] // trips.size * trips.slack, [FAR], [0])
        return joined.swapped(0, total.place.axis, self._rank(total))

    def _define(self, whole: ir.Value, result: Term) -> None:
        del self.pending[whole]
        self._graph.inputs.remove(whole)
        name = self._writer.names.like("total")
        same = ir.node("Identity", [result.value], outputs=[whole], name=name)
        self._graph.extend([*self._writer.taken(), same])
