"""The backward pass over micro-batches, in place of the one over the whole batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import onnx_ir as ir

from lowtide.contract.errors import BadOption
from lowtide.contract.wording import counted
from lowtide.graph.onnx.facts import Fact
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.accumulate.batch import find_flow
from lowtide.passes.accumulate.body import Trips
from lowtide.passes.accumulate.flow import Flow, Survey, Unsplittable
from lowtide.passes.accumulate.forms import write_out
from lowtide.passes.accumulate.loops import write_loops
from lowtide.passes.accumulate.micro import Micro, Total
from lowtide.passes.editing import drop_unused
from lowtide.passes.gradient.backward import gradients_of, unit_gradient
from lowtide.passes.gradient.extents import Extents, find_extents
from lowtide.passes.gradient.joint import Training
from lowtide.passes.terms import Term, Writer


@dataclass
class MicroBatches:
    """A `Backward`. Once it has run, `summary` says how it split the batch."""

    count: int
    summary: str = ""

    def __call__(self, training: Training) -> dict[ir.Value, Term]:
        graph, writer = training.model.ir.graph, training.writer
        known = {name_of(value): fact for value, fact in training.extents.given.items()}
        # Each rewrite may put another value in the loss's place among the outputs.
        loss_at = list(graph.outputs).index(training.loss)
        write_out(graph, training.extents.given, writer)
        drop_unused(graph, training.sources)
        survey, flow = find_flow(training, known, graph.outputs[loss_at])
        if graph.outputs[loss_at] not in flow.totals:
            raise Unsplittable("the loss adds up nothing over the inputs' first axis.")
        size = self._size(flow)
        micro, trips = self._micro(survey, flow, writer, size)
        micro.rewrite()
        extents = _extents(training, micro, known, size)
        gradients, shares = _gradients(training, micro, extents, graph.outputs[loss_at])
        graph.extend(writer.taken())
        weights = {Term(v, extents.given[v].dtype, writer): share for v, share in shares.items()}
        for value, total in zip(shares, write_loops(micro, trips, weights), strict=True):
            gradients[value] = total + gradients[value] if value in gradients else total
        graph.extend(writer.taken())
        graph.sort()
        drop_unused(graph, [*training.sources, *(term.value for term in gradients.values())])
        writer.forget()
        return gradients

    def _size(self, flow: Flow) -> int:
        batch, holder = flow.batch.size, next(iter(flow.places)).name
        if self.count > batch:
            raise BadOption(
                f"The option accumulate asks for {self.count} micro-batches, but {holder} has a "
                f"batch of {counted(batch, 'example')}. Ask for fewer, or give a larger batch."
            )
        size = -(-batch // self.count)
        self.summary = (
            f"Split the batch of {batch} in {holder} into {-(-batch // size)} micro-batches of "
            f"{'up to ' if batch % size else ''}{counted(size, 'example')}."
        )
        return size

    def _micro(self, survey: Survey, flow: Flow, writer: Writer, size: int) -> tuple[Micro, Trips]:
        writer.forget()
        writer.stem = "accumulate"
        holder, place = next(iter(flow.places.items()))
        is_fixed = flow.batch.fixed or (holder.shape and holder.shape.is_static(place.axis))
        if is_fixed:
            batch = writer.term([flow.batch.size])
        else:
            shape = Term(holder, survey.sizes[holder].dtype, writer).op("Shape")
            batch = shape[place.axis : place.axis + 1].op("Max", 1)
        step = (batch + (self.count - 1)) // self.count
        if (aligned := _aligned(survey, flow, writer, batch)) is not None:
            step, is_fixed = aligned.pick(step, batch), False
        count = (batch + step - 1) // step
        even_size = size if is_fixed and flow.batch.size % size == 0 else None
        examples = ir.val(writer.names.like("examples"), ir.DataType.INT64, [even_size])
        survey.graph.inputs.append(examples)
        micro = Micro(
            survey, flow, writer, Term(examples, ir.DataType.INT64, writer), batch, aligned
        )
        return micro, Trips(step, count, count * step - batch, even_size)


def _aligned(survey: Survey, flow: Flow, writer: Writer, batch: Term) -> Term | None:
    """Whether every input has the whole batch, and none broadcasts. None if that is certain."""
    fed = [(value, place.axis) for value, place in flow.places.items() if value.is_graph_input()]
    lengths = [
        Term(value, survey.sizes[value].dtype, writer).op("Shape")[axis : axis + 1]
        for value, axis in fed
        if value.shape is None or not value.shape.is_static(axis)
    ]
    if len(fed) < 2 or not lengths:
        return None
    return reduce(lambda a, b: a.op("And", b), (length.op("Equal", batch) for length in lengths))


def _extents(training: Training, micro: Micro, known: Mapping[str, Fact], size: int) -> Extents:
    """Stand-ins declare their shapes only for this, because an output keeps what it declared."""
    facts = {**known, name_of(micro.examples.value): Fact(ir.DataType.INT64, (size,))}
    declared = {total.whole: total.whole.shape for total in micro.totals.values()}
    for whole in declared:
        tensor = micro.survey.sizes[whole]
        facts[name_of(whole)] = tensor.fact
        whole.type = ir.TensorType(tensor.dtype)
        whole.shape = ir.Shape([None if extent.varies else extent.size for extent in tensor.shape])
        micro.survey.graph.inputs.append(whole)
    extents = find_extents(training.model.ir, facts)
    for whole, shape in declared.items():
        whole.shape = shape
    return extents


def _gradients(
    training: Training, micro: Micro, extents: Extents, loss: ir.Value
) -> tuple[dict[ir.Value, Term], dict[ir.Value, Term]]:
    """Of each weight: what the tail adds to its gradient, and what one micro-batch does."""
    graph, writer, sources = micro.survey.graph, micro.writer, training.sources
    totals = [total for value, total in micro.totals.items() if value in micro.survey.learned]
    one = writer.filled(1, extents.given[loss].dtype, extents.given[loss].shape)
    wholes = [total.whole for total in totals]
    tail = gradients_of(graph, {loss: one}, [*sources, *wholes], writer, extents)

    def seed(total: Total, slope: Term) -> Term:
        return micro.piece(slope, total.place) if total.place else slope * unit_gradient(total.part)

    slopes = ((total, tail.pop(total.whole, None)) for total in totals)
    seeds = {total.part.value: seed(total, slope) for total, slope in slopes if slope}
    return tail, gradients_of(graph, seeds, sources, writer, extents)
