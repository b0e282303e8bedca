"""Propagates the batch axis through a forward pass, and refuses a model that mixes its examples.

`find_flow` picks the inputs that hold the batch. From there, each node either treats every example
alone, or sums over the examples, or belongs to the tail that runs once on the whole batch.
"""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.operators import captured, is_operator, reads
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.symbolic import Dim
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.accumulate.rules import BatchLayout, Propagation, propagate
from lowtide.passes.chunk.rules.op import Blocked, Op
from lowtide.passes.chunk.rules.reductions import reduced_axes
from lowtide.passes.chunk.sizes import ONE, Extent, Sizes
from lowtide.passes.gradient.backward import varying_with
from lowtide.passes.gradient.joint import Training
from lowtide.solvers.walks import post_order

_SUMS = ("ReduceL1", "ReduceMean", "ReduceSum", "ReduceSumSquare")
_SCALINGS = ("Div", "Mul")
_SELECTIONS = ("Compress", "GatherND", "NonZero", "ReduceL2")
"""With these a loss picks or pools its terms. They get the micro-batches' results, joined."""


_Axes = Mapping[ir.Value, int]


class Unsplittable(BadInput):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The option accumulate can't split the batch: {cause} Leave it out, or export a "
            "model that treats each example alone until its loss adds them up."
        )


@dataclass(frozen=True)
class ForwardPass:
    """What is known of a forward pass."""

    graph: ir.Graph
    sizes: Sizes
    opset: int
    learned: Set[ir.Value]
    """The values that vary with a trained weight."""
    for_loss: Set[ir.Value]


@dataclass
class BatchFlow:
    batch: Extent
    layouts: dict[ir.Value, BatchLayout]
    propagations: dict[ir.Node, Propagation] = field(default_factory=dict)
    sums: set[ir.Node] = field(default_factory=set)
    """Reductions over the batch, of which each micro-batch gives a part."""
    tail: set[ir.Node] = field(default_factory=set)
    """The nodes that wait for the whole batch."""
    totals: set[ir.Value] = field(default_factory=set)
    """What the sums and the tail make."""
    guards: set[Dim] = field(default_factory=set)
    """The assumptions about shapes on which this analysis rests."""

    def rely_on(self, op: Op) -> None:
        """Adds the guards behind the node's shapes, and behind what its rule read or assumed."""
        tensors = filter(None, map(op.sizes.get, (*op.node.inputs, *op.node.outputs)))
        settings = (op.sizes[op.input(position)] for position in op.consulted)
        self.guards.update(
            op.assumed, *(t.guards for t in tensors), *(t.content_guards for t in settings)
        )

    def defer(self, node: ir.Node) -> None:
        self.tail.add(node)
        self.totals.update(node.outputs)


def find_flow(
    training: Training, known: Mapping[str, TensorInfo], loss: ir.Value
) -> tuple[ForwardPass, BatchFlow]:
    """Follows the batch from the inputs that hold it.

    An input may be as long as the batch by chance. So if that fails, each smaller input is tried as
    one that holds no examples.
    """
    model = training.model.ir
    for_loss = ancestors([loss])
    axes = _batch_axes(training, known, for_loss)
    sizes = Sizes.of(model, known, known, alike=axes)
    learned = varying_with(
        model.graph, training.sources, lambda v: tensor.dtype if (tensor := sizes.get(v)) else None
    )
    forward = ForwardPass(model.graph, sizes, training.build.opset, learned, for_loss)
    leader = next(iter(axes))
    batch = sizes[leader].shape[axes[leader]]
    try:
        return forward, _follow_batch(forward, batch, axes)
    except Unsplittable:
        for excluded in list(axes)[1:]:
            with suppress(Unsplittable):
                flow = _follow_batch(
                    forward, batch, {v: a for v, a in axes.items() if v != excluded}
                )
                if not _holds_examples(forward, flow, excluded):
                    return forward, flow
        raise


def _batch_axes(
    training: Training, known: Mapping[str, TensorInfo], for_loss: set[ir.Value]
) -> _Axes:
    """Each batched input's axis, largest input first: the one named batch, or else axis 0."""
    inputs = real_inputs(training.model.ir)
    if others := [value for value in inputs if not isinstance(value.type, ir.TensorType)]:
        raise Unsplittable(f"the input {others[0].name} is no tensor.")
    env = {value: known[name_of(value)] for value in inputs}
    axes = {value: _named_axis(value) or 0 for value, info in env.items() if info.rank}
    if not (read := [value for value in axes if value in for_loss]):
        raise Unsplittable("the loss reads no input that has an axis.")
    data = [value for value in read if value not in training.sources] or read
    named = [value for value in data if _named_axis(value) is not None]
    lengths = {value: env[value].shape[axis] for value, axis in axes.items()}

    def likelihood(value: ir.Value) -> tuple[bool, int]:
        return lengths[value] > 1, sum(lengths[other] == lengths[value] for other in data)

    leader = max(named or data, key=likelihood)
    alike = (value for value in axes if lengths[value] == lengths[leader])
    batched = [value for value in alike if value in data or value not in training.sources]
    return {value: axes[value] for value in sorted(batched, key=lambda v: -env[v].elements)}


def _named_axis(value: ir.Value) -> int | None:
    named = (axis for axis, size in enumerate(value.shape or ()) if "batch" in str(size).lower())
    return next(named, None)


def _holds_examples(forward: ForwardPass, flow: BatchFlow, excluded: ir.Value) -> bool:
    """Whether an excluded input meets weights, as a contrastive loss's second tower does."""
    whole = forward.learned - flow.layouts.keys() - flow.totals
    return excluded in ancestors(whole)


def ancestors(values: Iterable[ir.Value]) -> set[ir.Value]:
    """The values, and all that they are computed from."""
    return set(post_order(list(values), lambda v: reads(node) if (node := v.producer()) else ()))


def _follow_batch(forward: ForwardPass, batch: Extent, inputs: Mapping[ir.Value, int]) -> BatchFlow:
    """`inputs` has the axis of each input that holds the batch."""
    flow = BatchFlow(batch, {value: BatchLayout(axis, ONE) for value, axis in inputs.items()})
    for node in forward.graph:
        given = {at: flow.layouts[v] for at, v in enumerate(node.inputs) if v in flow.layouts}
        totals = [value for value in reads(node) if value in flow.totals]
        if not flow.layouts.keys().isdisjoint(captured(node)):
            raise Unsplittable(f"the batch enters the body of {_named(node)}.")
        if given and not is_operator(node, "Shape"):
            _follow(forward, flow, Op(node, forward.sizes, forward.opset), given, totals)
        elif totals:
            flow.defer(node)
    return flow


def _follow(
    forward: ForwardPass,
    flow: BatchFlow,
    op: Op,
    given: Mapping[int, BatchLayout],
    totals: list[ir.Value],
) -> None:
    node = op.node
    alone = all(_is_denominator(forward, node, total) for total in totals)
    if alone and (propagation := propagate(op, given, flow.batch)):
        flow.propagations[node] = propagation
        flow.rely_on(op)
        flow.layouts.update((value, propagation.output) for value in node.outputs if value.name)
    elif alone and _adds_examples(op, given):
        flow.sums.add(node)
        flow.rely_on(op)
        flow.totals.update(node.outputs)
    elif not totals and _looks_up_a_mask(op):
        flow.tail.add(node)  # Its result is no total: micro-batches take their rows of it.
    elif node.op_type in _SELECTIONS or forward.for_loss.isdisjoint(node.outputs):
        flow.defer(node)
    elif not totals:
        raise Unsplittable(f"{_named(node)} mixes examples, or lowtide can't tell that it doesn't.")
    elif statistic := next((total for total in totals if _is_statistic(flow, total)), None):
        raise Unsplittable(
            f"{_named(node)} gives each example {statistic.name}, a statistic of the whole batch."
        )
    else:
        flow.defer(node)


def _looks_up_a_mask(op: Op) -> bool:
    """Whether it is `mask[rows, columns]` as exporters write it, with an index for each example."""
    table = op.sizes.get(op.node.inputs[0]) if op.node.op_type in ("Gather", "GatherND") else None
    return table is not None and not table.dtype.is_floating_point()


def _is_denominator(forward: ForwardPass, node: ir.Node, total: ir.Value) -> bool:
    """One number that no weight changes, such as a mask's sum, may scale the terms of a loss."""
    tensor = forward.sizes.get(total)
    is_one_number = tensor is not None and all(extent.is_one for extent in tensor.shape)
    return node.op_type in _SCALINGS and is_one_number and total not in forward.learned


def _is_statistic(flow: BatchFlow, total: ir.Value) -> bool:
    """Whether the total sums over the examples, rather than selecting their own results."""
    makers = (value.producer() for value in ancestors([total]) & flow.totals)
    return any(node and (node in flow.sums or node.op_type == "ReduceL2") for node in makers)


def _adds_examples(op: Op, given: Mapping[int, BatchLayout]) -> bool:
    if not is_operator(op.node, *_SUMS) or list(given) != [0]:
        return False
    try:
        is_exact = op.node.op_type != "ReduceMean" or op.dtype().is_floating_point()
        return is_exact and given[0].axis in reduced_axes(op)
    except Blocked:
        return False


def _named(node: ir.Node) -> str:
    return f"node {node.name} ({node.op_type})"
