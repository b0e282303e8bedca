"""For each operator, propagates the batch axis from a node's inputs to its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.symbolic.dims import Undecided
from lowtide.passes.chunk.rules import split_along
from lowtide.passes.chunk.rules.op import Blocked, Op, require
from lowtide.passes.chunk.sizes import Extent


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
