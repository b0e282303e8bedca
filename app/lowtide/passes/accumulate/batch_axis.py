"""Propagates the batch axis through a forward pass, and refuses a model that mixes its examples.

`find_flow` picks the inputs that hold the batch. From there, each node either treats every example
alone, or sums over the examples, or belongs to the tail that runs once on the whole batch.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.operators import captured, is_operator, is_standard, reads
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.symbolic import Dim
from lowtide.graph.onnx.symbolic.dims import Undecided
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk.rules import split_along
from lowtide.passes.chunk.rules.op import Blocked, Op, require
from lowtide.passes.chunk.rules.reductions import reduced_axes
from lowtide.passes.chunk.sizes import ONE, Extent, Sizes
from lowtide.passes.gradient.backward import varying_with
from lowtide.passes.gradient.joint import Training
from lowtide.solvers.walks import reachable


@dataclass(frozen=True)
class BatchLayout:
    """An axis that runs over the batch `rounds` times, with equally many rows for each example.

    There are several rounds where [tokens, batch] was reshaped into one axis.
    """

    axis: int
    rounds: Extent


@dataclass(frozen=True)
class Propagation:
    """Where the batch lies in a node's inputs and outputs."""

    inputs: Mapping[int, BatchLayout]
    """By position, those of which it reads only the micro-batch's rows."""
    output: BatchLayout
    resized: tuple[int, int] | None = None
    """The input that spells out the output's shape, and its entry that counts the examples."""


_Rule = Callable[[Op, Mapping[int, BatchLayout], Extent], Propagation]


def propagate(op: Op, given: Mapping[int, BatchLayout], batch: Extent) -> Propagation | None:
    """None if an example's result needs the other examples, or if no rule tells."""
    try:
        require(is_standard(op.node))
        propagation = _RULES.get(op.node.op_type, _by_axis_rules)(op, given, batch)
    except (Blocked, Undecided):
        return None
    return propagation if given.items() <= propagation.inputs.items() else None


def _by_axis_rules(op: Op, given: Mapping[int, BatchLayout], _: Extent) -> Propagation:
    position, layout = next(iter(given.items()))
    for axis, extent in enumerate(op.out):
        split = split_along(op, axis) if extent == op.shape(position)[layout.axis] else None
        if split is None or any(link.is_window or link.ratio != 1 for link in split.links.values()):
            continue
        inputs = {at: BatchLayout(link.axis, layout.rounds) for at, link in split.links.items()}
        if inputs.get(position) == layout:
            resized = _shape_entry(op, axis) if split.patch else None
            return Propagation(inputs, BatchLayout(axis, layout.rounds), resized)
    raise Blocked


def _shape_entry(op: Op, axis: int) -> tuple[int, int]:
    if op.node.op_type == "Resize":
        return 3, (op.axes(4) or list(range(len(op.out)))).index(axis)
    require(op.node.op_type == "Expand")
    return 1, axis - len(op.out) + op.count(1)


def _regrouped(op: Op, given: Mapping[int, BatchLayout], batch: Extent) -> Propagation:
    """A reshape keeps the batch if an output axis has the same runs over it, in storage order."""
    require(0 in given)
    runs = op.product(op.shape()[: given[0].axis]) * given[0].rounds
    for axis, extent in enumerate(op.out):
        outer = op.product(op.out[:axis])
        if (rounds := runs.divided(outer)) and (outer * extent).divided(runs * batch):
            resized = (1, axis) if op.node.op_type == "Reshape" else None
            return Propagation({0: given[0]}, BatchLayout(axis, rounds), resized)
    raise Blocked


def _squeeze(op: Op, given: Mapping[int, BatchLayout], batch: Extent) -> Propagation:
    return (_by_axis_rules if op.has(1) else _regrouped)(op, given, batch)


def _slice(op: Op, given: Mapping[int, BatchLayout], _: Extent) -> Propagation:
    """Exporters slice the batch's axis too, from end to end."""
    require(0 in given and op.out[given[0].axis] == op.shape()[given[0].axis])
    if op.has(4) and op.data(4).min() < 0:
        require(given[0].axis not in (op.axes(3) or range(op.data(4).size)))
    return Propagation({0: given[0]}, given[0])


def _loss(op: Op, given: Mapping[int, BatchLayout], _: Extent) -> Propagation:
    layout = BatchLayout(0, next(iter(given.values())).rounds)
    require(op.attr("reduction") == "none")
    return Propagation({0: layout, 1: layout}, layout)


def _drawn(op: Op, given: Mapping[int, BatchLayout], _: Extent) -> Propagation:
    """Each element draws a number of its own."""
    require(0 in given)
    return Propagation({0: given[0]}, given[0])


DRAWN_ALIKE = ("Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike")

_RULES: Mapping[str, _Rule] = {
    **dict.fromkeys(DRAWN_ALIKE, _drawn),
    "Flatten": _regrouped,
    "NegativeLogLikelihoodLoss": _loss,
    "Reshape": _regrouped,
    "Slice": _slice,
    "SoftmaxCrossEntropyLoss": _loss,
    "Squeeze": _squeeze,
}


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
    return set(reachable(values, lambda v: reads(node) if (node := v.producer()) else ()))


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
