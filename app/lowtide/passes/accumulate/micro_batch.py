"""Rewrites a forward pass, in place, to run on one micro-batch.

The graph gains inputs: the numbers of the micro-batch's examples, and a placeholder for each
value that only all micro-batches together give. It stays a plain model that can be differentiated.
"""

from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR, captured, reads
from lowtide.passes.accumulate.batch_axis import BatchFlow, BatchLayout, ForwardPass, Unsplittable
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.edits import replacement_for


@dataclass(frozen=True)
class Total:
    """`whole` is the sum of the micro-batches' parts or, if there is an axis, their join."""

    whole: ir.Value
    part: Term
    layout: BatchLayout | None = None


@dataclass
class MicroBatch:
    forward: ForwardPass
    flow: BatchFlow
    build: TermBuilder
    examples: Term
    batch: Term
    """The whole batch's size, as a vector of one.

    It is 1 in a run whose guards fail. The one example then has all the rows of every value.
    """
    totals: dict[ir.Value, Total] = field(default_factory=dict)
    """Keyed by the value that gives one micro-batch's part."""

    def rewrite(self) -> None:
        graph, flow = self.forward.graph, self.flow
        inner: set[ir.Value] = set()
        for node in list(graph):
            self.build.prefix = f"{node.name}/"
            if not inner.isdisjoint(captured(node)):
                raise Unsplittable(f"the body of node {node.name} reads a size of the batch.")
            if node in flow.tail:
                self._read_totals(node, inner)
            elif (
                node in flow.propagations or node in flow.sums or not inner.isdisjoint(reads(node))
            ):
                inner.update(node.outputs)
                self._read_pieces(node)
                if node.op_type == "Shape" and node.inputs[0] in flow.layouts:
                    self._measure_whole(node)
            self.build.insert_before(node)
            if node in flow.sums:
                self._add_up(node)
            graph.insert_after(node, self.build.taken())
        for position, value in enumerate(graph.outputs):
            if value in inner:
                graph.outputs[position] = self._total(value)
        graph.extend(self.build.taken())

    def piece(self, whole: Term, layout: BatchLayout) -> Term:
        """The micro-batch's rows of a value that exists for the whole batch."""
        tensor = self.forward.sizes.get(whole.value)
        if tensor and not tensor.has_proven_rank:
            raise Unsplittable(f"the rank of {whole.value.name} may vary.")
        is_certain = self.flow.batch.fixed and not self.flow.guards
        if is_certain and tensor and tensor.shape[layout.axis] == self.flow.batch:
            return whole.op("Gather", self.examples, axis=layout.axis)
        if layout.rounds.varies:
            raise Unsplittable(f"{whole.value.name} has the examples interleaved.")
        rounds = (self.batch > 1).pick(self.build.term([layout.rounds.size]), 1)
        rows = self.build.counted(whole.op("Shape")[layout.axis : layout.axis + 1])
        own = rows.reshaped(rounds, self.batch, -1).op("Gather", self.examples, axis=1)
        return whole.op("Gather", own.reshaped(-1), axis=layout.axis)

    @property
    def _count(self) -> Term:
        return self.examples.op("Shape")

    def _term(self, value: ir.Value | None) -> Term:
        if value is None or (tensor := self.forward.sizes.get(value)) is None:
            raise Unsplittable(f"the shape of {value and value.name} is unknown.")
        return Term(value, tensor.dtype, self.build)

    def _read_pieces(self, node: ir.Node) -> None:
        propagation = self.flow.propagations.get(node)
        wanted = propagation.inputs if propagation else {}
        if node in self.flow.sums:
            wanted = {0: self.flow.layouts[self._term(node.inputs[0]).value]}
        for position, layout in wanted.items():
            given = self._term(node.inputs[position])
            if given.value not in self.flow.layouts or given.value.is_graph_input():
                node.replace_input_with(position, self.piece(given, layout).value)
        if propagation and propagation.resized:
            position, entry = propagation.resized
            shape = self._term(node.inputs[position])
            counts = (shape > 1).op("And", self._is_entry(shape, entry))
            fewer = counts.pick(shape * self._count // self.batch, shape)
            node.replace_input_with(position, fewer.value)  # 1, 0 and -1 hold for any batch.
        if propagation and node.op_type == "Squeeze" and not any(node.inputs[1:]):
            self._squeeze_as_whole(node, propagation.inputs[0])

    def _is_entry(self, vector: Term, entry: int) -> Term:
        return self.build.counted(vector.op("Shape")).op("Equal", entry)

    def _whole_shape(self, piece: Term, layout: BatchLayout) -> Term:
        own = piece.op("Shape")
        return self._is_entry(own, layout.axis).pick(own * self.batch // self._count, own)

    def _squeeze_as_whole(self, node: ir.Node, layout: BatchLayout) -> None:
        """Rewrites a Squeeze without axes, which would also drop a batch axis of length 1."""
        assert node.inputs[0] is not None
        piece = self.build.of(node.inputs[0])
        is_kept = self._whole_shape(piece, layout).op("Equal", 1).op("Not")
        shape = piece.op("Shape").op("Gather", is_kept.op("NonZero").op("Squeeze", [0]))
        node.op_type, node.attributes["allowzero"] = "Reshape", ir.AttrInt64("allowzero", 1)
        node.resize_inputs(2)
        node.replace_input_with(1, shape.value)

    def _measure_whole(self, node: ir.Node) -> None:
        """Makes a Shape node still give the whole batch's sizes, which a loss may divide by."""
        measured = self._term(node.inputs[0])
        tensor = self.forward.sizes[measured.value]
        if tensor.has_proven_rank and all(extent.fixed for extent in tensor.shape):
            shape = self.build.term(tensor.info.shape)
        else:
            shape = self._whole_shape(measured, self.flow.layouts[measured.value])
        bounds = node.attributes.get_int("start", 0), node.attributes.get_int("end", FAR)
        node.op_type = "Slice"
        node.attributes.clear()
        node.resize_inputs(3)
        for position, term in enumerate([shape, *(self.build.term([b]) for b in bounds)]):
            node.replace_input_with(position, term.value)

    def _add_up(self, node: ir.Node) -> None:
        """Records a sum over the batch as a total. A mean is weighted by its share of examples."""
        value = node.outputs[0]
        readers, part = list(value.uses()), self._term(value)
        if node.op_type == "ReduceMean":
            count, batch = (n.op("Squeeze").cast(part.dtype) for n in (self._count, self.batch))
            part *= count / batch
        whole = self._placeholder(value, part, None)
        for reader, position in readers:
            reader.replace_input_with(position, whole)

    def _read_totals(self, node: ir.Node, inner: set[ir.Value]) -> None:
        for position, value in enumerate(node.inputs):
            if value is not None and value in inner:
                node.replace_input_with(position, self._total(value))

    def _total(self, value: ir.Value) -> ir.Value:
        if value in self.totals:
            return self.totals[value].whole
        part = self._term(value)
        if (layout := self.flow.layouts.get(value)) is None:  # The same in every micro-batch.
            is_first = self.examples[:1].op("Squeeze").op("Equal", 0)
            return self._placeholder(value, part * is_first.cast(part.dtype), None)
        if not self.forward.sizes[value].has_proven_rank:
            raise Unsplittable(f"the rank of {value.name} may vary.")
        if not layout.rounds.is_one:
            raise Unsplittable(f"{value.name} has the examples interleaved.")
        return self._placeholder(value, part, layout)

    def _placeholder(self, value: ir.Value, part: Term, layout: BatchLayout | None) -> ir.Value:
        """A new value for the total. It takes over the name of `value`, which may be an output."""
        sizes, whole = self.forward.sizes, replacement_for(value)
        value.name = self.build.names.like(f"{value.name}:part")
        sizes[value] = sizes[whole]
        self.totals[value] = Total(whole, part, layout)
        return whole
