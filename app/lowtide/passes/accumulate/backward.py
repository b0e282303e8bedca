"""The backward pass over micro-batches, in place of the one over the whole batch."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.contract.errors import BadOption
from lowtide.contract.wording import counted
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.symbolic.dims import symbols
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.accumulate.batch_axis import Flow, Survey, Unsplittable, ancestors, find_flow
from lowtide.passes.accumulate.decompositions import write_out
from lowtide.passes.accumulate.loops import Trips, write_loops
from lowtide.passes.accumulate.micro_batch import Micro, Total
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.chunk.builder import SizedBuilder
from lowtide.passes.chunk.guards import GuardWriter
from lowtide.passes.edits import drop_unused
from lowtide.passes.gradient.backward import gradients_of, unit_gradient
from lowtide.passes.gradient.extents import Extents, find_extents
from lowtide.passes.gradient.joint import Training


@dataclass
class MicroBatches:
    """A `Backward`. Once it has run, `summary` says how it split the batch."""

    count: int
    summary: str = ""

    def __call__(self, training: Training) -> dict[ir.Value, Term]:
        graph, build = training.model.ir.graph, training.build
        known = {name_of(value): info for value, info in training.extents.given.items()}
        # Each rewrite may put another value in the loss's place among the outputs.
        loss_at = list(graph.outputs).index(training.loss)
        write_out(graph, training.extents, build)
        drop_unused(graph, training.sources)
        survey, flow = find_flow(training, known, graph.outputs[loss_at])
        if graph.outputs[loss_at] not in flow.totals:
            raise Unsplittable("the loss adds up nothing over the inputs' first axis.")
        size = self._size(flow)
        micro, trips = self._micro(survey, flow, build, size)
        micro.rewrite()
        graph.sort()
        extents = _extents(training, micro, known, size)
        gradients, shares = _gradients(training, micro, extents, graph.outputs[loss_at])
        graph.extend(build.taken())
        weights = {Term(v, extents.given[v].dtype, build): share for v, share in shares.items()}
        for value, total in zip(shares, write_loops(micro, trips, weights), strict=True):
            gradients[value] = total + gradients[value] if value in gradients else total
        graph.extend(build.taken())
        graph.sort()
        drop_unused(graph, [*training.sources, *(term.value for term in gradients.values())])
        build.forget()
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

    def _micro(
        self, survey: Survey, flow: Flow, build: TermBuilder, size: int
    ) -> tuple[Micro, Trips]:
        build.forget()
        build.prefix = "accumulate/"
        holder, place = next(iter(flow.places.items()))
        if flow.batch.fixed:
            batch = build.term([flow.batch.size])
        else:
            shape = Term(holder, survey.sizes[holder].dtype, build).op("Shape")
            batch = shape[place.axis : place.axis + 1].op("Max", 1)
        if flow.guards:
            batch = _guards_hold(survey, flow, build).pick(batch, 1)
        step = (batch + (self.count - 1)) // self.count
        count = (batch + step - 1) // step
        is_even = flow.batch.fixed and not flow.guards and flow.batch.size % size == 0
        even_size = size if is_even else None
        examples = ir.val(build.names.like("examples"), ir.DataType.INT64, [even_size])
        survey.graph.inputs.append(examples)
        micro = Micro(survey, flow, build, Term(examples, ir.DataType.INT64, build), batch)
        return micro, Trips(step, count, count * step - batch, even_size)


def _guards_hold(survey: Survey, flow: Flow, build: TermBuilder) -> Term:
    """They are computed before the loop, so they can't read what a micro-batch makes."""
    sources = ir.convenience.create_value_mapping(survey.graph)
    late = {value for value in flow.places if not value.is_graph_input()} | flow.totals
    for name in sorted({symbol.value for guard in flow.guards for symbol in symbols(guard)}):
        if name not in sources or not late.isdisjoint(ancestors([sources[name]])):
            raise Unsplittable(f"the shape of {name} does not follow from those of the inputs.")
    checker = GuardWriter(SizedBuilder(build.names, build.opset, survey.sizes), sources)
    holds = checker.check(frozenset(flow.guards), before=survey.graph[0]).holds
    return Term(holds, ir.DataType.BOOL, build)


def _extents(
    training: Training, micro: Micro, known: Mapping[str, TensorInfo], size: int
) -> Extents:
    """Stand-ins declare their shapes only for this, because an output keeps what it declared."""
    env = {**known, name_of(micro.examples.value): TensorInfo(ir.DataType.INT64, (size,))}
    declared = {total.whole: total.whole.shape for total in micro.totals.values()}
    for whole in declared:
        tensor = micro.survey.sizes[whole]
        env[name_of(whole)] = tensor.info
        whole.type = ir.TensorType(tensor.dtype)
        sizes = [extent.size if extent.fixed else None for extent in tensor.shape]
        whole.shape = ir.Shape(sizes) if tensor.has_proven_rank else None
        micro.survey.graph.inputs.append(whole)
    extents = find_extents(training.model.ir, env)
    for whole, shape in declared.items():
        whole.shape = shape
    return extents


def _gradients(
    training: Training, micro: Micro, extents: Extents, loss: ir.Value
) -> tuple[dict[ir.Value, Term], dict[ir.Value, Term]]:
    """Of each weight: what the tail adds to its gradient, and what one micro-batch does."""
    graph, build, sources = micro.survey.graph, micro.build, training.sources
    totals = [total for value, total in micro.totals.items() if value in micro.survey.learned]
    result, shape = Term(loss, extents.given[loss].dtype, build), extents.given[loss].shape
    # To read the loss's shape would take a forward pass of its own.
    one = build.filled(
        1, result.dtype, shape if extents.shape(loss) == shape else result.op("Shape")
    )
    wholes = [total.whole for total in totals]
    tail = gradients_of(graph, {loss: one}, [*sources, *wholes], build, extents)

    def seed(total: Total, slope: Term) -> Term:
        return micro.piece(slope, total.place) if total.place else slope * unit_gradient(total.part)

    slopes = ((total, tail.pop(total.whole, None)) for total in totals)
    seeds = {total.part.value: seed(total, slope) for total, slope in slopes if slope}
    return tail, gradients_of(graph, seeds, sources, build, extents)
