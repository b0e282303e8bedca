"""Where a node's outputs have their examples, given where its inputs have them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.symbolic.dims import Undecided
from lowtide.passes.chunk.rules import split_along
from lowtide.passes.chunk.rules.op import Blocked, Op, require
from lowtide.passes.chunk.sizes import Extent


@dataclass(frozen=True)
class Place:
    """An axis that runs over the batch `rounds` times, with equally many rows for each example.

    There are several rounds where [tokens, batch] was reshaped into one axis.
    """

    axis: int
    rounds: Extent


@dataclass(frozen=True)
class Passage:
    """How a node takes a micro-batch."""

    inputs: Mapping[int, Place]
    """By position, those of which it reads only the micro-batch's rows."""
    output: Place
    resized: tuple[int, int] | None = None
    """The input that spells out the output's shape, and its entry that counts the examples."""


_Rule = Callable[[Op, Mapping[int, Place], Extent], Passage]


def passage_of(op: Op, given: Mapping[int, Place], batch: Extent) -> Passage | None:
    """None if an example's result needs the other examples, or if no rule tells."""
    try:
        require(is_standard(op.node))
        passage = _RULES.get(op.node.op_type, _by_axis_rules)(op, given, batch)
    except (Blocked, Undecided):
        return None
    return passage if given.items() <= passage.inputs.items() else None


def _by_axis_rules(op: Op, given: Mapping[int, Place], _: Extent) -> Passage:
    position, place = next(iter(given.items()))
    for axis, extent in enumerate(op.out):
        split = split_along(op, axis) if extent == op.shape(position)[place.axis] else None
        if split is None or any(link.is_window or link.ratio != 1 for link in split.links.values()):
            continue
        inputs = {at: Place(link.axis, place.rounds) for at, link in split.links.items()}
        if inputs.get(position) == place:
            resized = _shape_entry(op, axis) if split.patch else None
            return Passage(inputs, Place(axis, place.rounds), resized)
    raise Blocked


def _shape_entry(op: Op, axis: int) -> tuple[int, int]:
    if op.node.op_type == "Resize":
        return 3, (op.axes(4) or list(range(len(op.out)))).index(axis)
    require(op.node.op_type == "Expand")
    return 1, axis - len(op.out) + op.count(1)


def _regrouped(op: Op, given: Mapping[int, Place], batch: Extent) -> Passage:
    """In the order of storage, as many runs over the batch lie in the output as in the input."""
    require(0 in given)
    runs = op.product(op.shape()[: given[0].axis]) * given[0].rounds
    for axis, extent in enumerate(op.out):
        outer = op.product(op.out[:axis])
        if (rounds := runs.divided(outer)) and (outer * extent).divided(runs * batch):
            resized = (1, axis) if op.node.op_type == "Reshape" else None
            return Passage({0: given[0]}, Place(axis, rounds), resized)
    raise Blocked


def _squeeze(op: Op, given: Mapping[int, Place], batch: Extent) -> Passage:
    return (_by_axis_rules if op.has(1) else _regrouped)(op, given, batch)


def _slice(op: Op, given: Mapping[int, Place], _: Extent) -> Passage:
    """Exporters slice the batch's axis too, from end to end."""
    require(0 in given and op.out[given[0].axis] == op.shape()[given[0].axis])
    if op.has(4) and op.data(4).min() < 0:
        require(given[0].axis not in (op.axes(3) or range(op.data(4).size)))
    return Passage({0: given[0]}, given[0])


def _loss(op: Op, given: Mapping[int, Place], _: Extent) -> Passage:
    place = Place(0, next(iter(given.values())).rounds)
    require(op.attr("reduction") == "none")
    return Passage({0: place, 1: place}, place)


def _drawn(op: Op, given: Mapping[int, Place], _: Extent) -> Passage:
    """Each element draws a number of its own."""
    require(0 in given)
    return Passage({0: given[0]}, given[0])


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
