"""The body of a Loop over micro-batches, and which examples each of its trips takes."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.structure import name_of
from lowtide.passes.builder import Term, Writer

_INLINED_BYTES = 64
"""Runtimes infer shapes and fuse patterns only with constants that are in the same graph."""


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
        return trip.writer.op("Range", *bounds, 1)


class Body:
    """`values` has its copy of each value of the main graph that it makes itself."""

    def __init__(self, writer: Writer, trips: Trips, learned: Set[ir.Value]) -> None:
        self.writer, self._learned = writer, learned
        self.values: dict[ir.Value, ir.Value] = {}
        self._trip = self.input(ir.DataType.INT64, "trip", ir.Shape([]))
        self._going = self.input(ir.DataType.BOOL, "going", ir.Shape([]))
        self.examples = trips.examples(self._trip)

    def input(self, dtype: ir.DataType, stem: str, shape: ir.Shape | None = None) -> Term:
        value = ir.Value(name=self.writer.names.like(stem), type=ir.TensorType(dtype), shape=shape)
        return Term(value, dtype, self.writer)

    def own(self, term: Term) -> Term:
        return Term(self._read(term.value), term.dtype, self.writer)

    def copy(self, node: ir.Node) -> None:
        names = self.writer.names
        outputs = [ir.Value(name=v.name and names.like(name_of(v))) for v in node.outputs]
        inputs = [value and self._read(value) for value in node.inputs]
        copy = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs)
        copy.name = names.like(node.name or node.op_type)
        self.writer.nodes.append(copy)
        self.values.update(zip(node.outputs, outputs, strict=True))

    def graph(self, carried: Sequence[Term], results: Sequence[Term]) -> ir.Graph:
        outputs: list[ir.Value] = []
        for term in (self._going, *results):
            while term.value in outputs or term.value.producer() is None or term.value.graph:
                term = term.op("Identity")
            term.value.type = ir.TensorType(term.dtype)
            outputs.append(term.value)
        inputs = [term.value for term in (self._trip, self._going, *carried)]
        name = self.writer.names.like("micro_batch")
        return ir.Graph(inputs, outputs, nodes=self.writer.nodes, name=name)

    def _read(self, value: ir.Value) -> ir.Value:
        if value in self.values:
            return self.values[value]
        tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
        if tensor is None or tensor.nbytes > _INLINED_BYTES or value in self._learned:
            return value
        return self.writer.term(tensor.numpy()).value
