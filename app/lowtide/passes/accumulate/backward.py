"""The backward pass over micro-batches, in place of the one over the whole batch."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.contract.errors import BadOption
from lowtide.contract.wording import counted
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.symbolic.dims import symbols
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.accumulate.batch_axis import (
    BatchFlow,
    ForwardPass,
    Unsplittable,
    ancestors,
    find_flow,
)
from lowtide.passes.accumulate.decompositions import decompose
from lowtide.passes.accumulate.loops import Trips, write_loops
from lowtide.passes.accumulate.micro_batch import MicroBatch, Total
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.chunk.builder import SizedBuilder
from lowtide.passes.chunk.guards import GuardWriter
from lowtide.passes.edits import drop_unused
from lowtide.passes.gradient.backward import gradients_of, unit_gradient
from lowtide.passes.gradient.joint import Training
from lowtide.passes.gradient.step import ProvenShapes, find_shapes


@dataclass
class MicroBatches:
    """A `Backward`. Once it has run, `summary` says how it split the batch."""

    count: int
    summary: str = ""

    def __call__(self, training: Training) -> dict[ir.Value, Term]:
        graph, build = training.model.ir.graph, training.build
        known = {name_of(value): info for value, info in training.shapes.given.items()}
        # Each rewrite may put another value in the loss's place among the outputs.
        loss_at = list(graph.outputs).index(training.loss)
        decompose(graph, training.shapes, build)
        drop_unused(graph, training.sources)
        forward, flow = find_flow(training, known, graph.outputs[loss_at])
        if graph.outputs[loss_at] not in flow.totals:
            raise Unsplittable("the loss adds up nothing over the inputs' first axis.")
        size = self._size(flow)
        micro, trips = self._micro(forward, flow, build, size)
        micro.rewrite()
        graph.sort()
        shapes = _shapes(training, micro, known, size)
        gradients, shares = _gradients(training, micro, shapes, graph.outputs[loss_at])
        graph.extend(build.taken())
        weights = {Term(v, shapes.given[v].dtype, build): share for v, share in shares.items()}
        for value, total in zip(shares, write_loops(micro, trips, weights), strict=True):
            gradients[value] = total + gradients[value] if value in gradients else total
        graph.extend(build.taken())
        graph.sort()
        drop_unused(graph, [*training.sources, *(term.value for term in gradients.values())])
        build.forget()
        return gradients

    def _size(self, flow: BatchFlow) -> int:
        batch, holder = flow.batch.size, next(iter(flow.layouts)).name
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
        self, forward: ForwardPass, flow: BatchFlow, build: TermBuilder, size: int
    ) -> tuple[MicroBatch, Trips]:
        build.forget()
        build.prefix = "accumulate/"
        holder, layout = next(iter(flow.layouts.items()))
        if flow.batch.fixed:
            batch = build.term([flow.batch.size])
        else:
            shape = Term(holder, forward.sizes[holder].dtype, build).op("Shape")
            batch = shape[layout.axis : layout.axis + 1].op("Max", 1)
        if flow.guards:
            batch = _guards_hold(forward, flow, build).pick(batch, 1)
        step = (batch + (self.count - 1)) // self.count
        count = (batch + step - 1) // step
        is_even = flow.batch.fixed and not flow.guards and flow.batch.size % size == 0
        even_size = size if is_even else None
        examples = ir.val(build.names.like("examples"), ir.DataType.INT64, [even_size])
        forward.graph.inputs.append(examples)
        micro = MicroBatch(forward, flow, build, Term(examples, ir.DataType.INT64, build), batch)
        return micro, Trips(step, count, count * step - batch, even_size)


def _guards_hold(forward: ForwardPass, flow: BatchFlow, build: TermBuilder) -> Term:
    """Computes the guards before the loop, where they can't read what a micro-batch makes."""
    sources = ir.convenience.create_value_mapping(forward.graph)
    late = {value for value in flow.layouts if not value.is_graph_input()} | flow.totals
    for name in sorted({symbol.value for guard in flow.guards for symbol in symbols(guard)}):
        if name not in sources or not late.isdisjoint(ancestors([sources[name]])):
            raise Unsplittable(f"the shape of {name} does not follow from those of the inputs.")
    checker = GuardWriter(SizedBuilder(build.names, build.opset, forward.sizes, sources))
    holds = checker.check(frozenset(flow.guards), before=forward.graph[0]).holds
    return Term(holds, ir.DataType.BOOL, build)


def _shapes(
    training: Training, micro: MicroBatch, known: Mapping[str, TensorInfo], size: int
) -> ProvenShapes:
    """The rewritten graph's shapes. Placeholders declare theirs only while this infers them."""
    env = {**known, name_of(micro.examples.value): TensorInfo(ir.DataType.INT64, (size,))}
    declared = {total.whole: total.whole.shape for total in micro.totals.values()}
    for whole in declared:
        tensor = micro.forward.sizes[whole]
        env[name_of(whole)] = tensor.info
        whole.type = ir.TensorType(tensor.dtype)
        sizes = [extent.size if extent.fixed else None for extent in tensor.shape]
        whole.shape = ir.Shape(sizes) if tensor.has_proven_rank else None
        micro.forward.graph.inputs.append(whole)
    shapes = find_shapes(training.model.ir, env)
    for whole, shape in declared.items():
        whole.shape = shape
    return shapes


def _gradients(
    training: Training, micro: MicroBatch, shapes: ProvenShapes, loss: ir.Value
) -> tuple[dict[ir.Value, Term], dict[ir.Value, Term]]:
    """For each weight, the gradient that the tail adds, and the one that a micro-batch adds."""
    graph, build, sources = micro.forward.graph, micro.build, training.sources
    totals = [total for value, total in micro.totals.items() if value in micro.forward.learned]
    result, shape = Term(loss, shapes.given[loss].dtype, build), shapes.given[loss].shape
    # To read the loss's shape would take a forward pass of its own.
    one = build.filled(
        1, result.dtype, shape if shapes.shape(loss) == shape else result.op("Shape")
    )
    wholes = [total.whole for total in totals]
    tail = gradients_of(graph, {loss: one}, [*sources, *wholes], build, shapes)

    def seed(total: Total, derivative: Term) -> Term:
        return (
            micro.piece(derivative, total.layout)
            if total.layout
            else derivative * unit_gradient(total.part)
        )

    derivatives = ((total, tail.pop(total.whole, None)) for total in totals)
    seeds = {
        total.part.value: seed(total, derivative) for total, derivative in derivatives if derivative
    }
    return tail, gradients_of(graph, seeds, sources, build, shapes)
