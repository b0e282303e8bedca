"""Operators that move, choose or repeat elements. Each gradient goes back to where it was read.

Sums use ScatterElements, since a runtime may share a ScatterND's repeated indices among threads.
"""

from collections.abc import Callable
from functools import wraps

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Ints, Term
from lowtide.passes.gradient.step import Rule, Step, Unproven

RULES = RuleTable[Rule]()
_GATHERS = {"ScatterElements": "GatherElements", "ScatterND": "GatherND"}


def added_at(g: Term, places: Term, axis: int, shape: Ints) -> Term:
    """Zeros of this shape, plus each element of `g` at its place along the axis."""
    zeros = g.build.filled(0, g.widened().dtype, shape)
    sums = zeros.op("ScatterElements", places, g.widened(), axis=axis, reduction="add")
    return sums.cast(g.dtype)


def added_by_number(s: Step, numbers: Term) -> Term:
    """`numbers` tells which element of the flattened first input each of the output is."""
    count = s.elements(s.y)
    flat = added_at(s.g.shaped(count), numbers.shaped(count), 0, s.elements(s.x))
    return flat.shaped(s.shape(s.x))


def _numbered(s: Step, like: Term) -> Term:
    return s.build.counted(s.elements(like)).shaped(s.shape(like))


def or_by_number(rule: Callable[[Step, int], Term]) -> Rule:
    """If the rule lacks a proof, the operator runs on the numbers of its input's elements.

    That needs no rank and no setting, but holds an integer for each element.
    """

    @wraps(rule)
    def either(s: Step, index: int) -> Term:
        try:
            return rule(s, index)
        except Unproven:
            numbers = _numbered(s, s.x)
            # A Pad may have a constant that its mode ignores.
            others = (each if each and each.dtype.is_integer() else None for each in s.inputs(1))
            return added_by_number(s, numbers.op(s.node.op_type, *others, **s.settings()))

    return either


def _ungathered(s: Step, g: Term, places: Term, axis: int) -> Term:
    """Undoes taking the first input's slices at a vector of places. Other axes stay as in `g`."""
    shape = g.op("Shape")
    spread = places.unsqueezed(range(1, s.rank(s.x) - axis)).op("Expand", shape)
    whole = s.build.joined(shape[:axis], s.size(s.x, axis), shape[axis + 1 :])
    return added_at(g, spread, axis, whole)


@RULES.rule("Gather")
@or_by_number
def _gather(s: Step, _: int) -> Term:
    axis, count = s.attr("axis", 0) % s.rank(s.x), s.elements(s.input(1))
    g = s.g.shaped(s.shape(s.x, slice(axis)), count, s.shape(s.x, slice(axis + 1, None)))
    return _ungathered(s, g, s.input(1).shaped(count), axis)


@RULES.rule("GatherElements")
def _gather_elements(s: Step, _: int) -> Term:
    return added_at(s.g, s.input(1), s.attr("axis", 0), s.shape(s.x))


@RULES.rule("GatherND")
@or_by_number
def _gather_nd(s: Step, _: int) -> Term:
    """Gathering from the numbers of the indexed cells tells which cell each row came from."""
    batch, indices = s.attr("batch_dims", 0), s.input(1)
    depth = batch + s.length(indices, -1)
    cells, width = s.elements(s.x, slice(depth)), s.elements(s.x, slice(depth, None))
    numbers = s.build.counted(cells).shaped(s.shape(s.x, slice(depth)))
    rows = s.elements(indices, slice(-1))
    places = numbers.op("GatherND", indices, batch_dims=batch).shaped(rows, 1)
    g = s.g.shaped(rows, width)
    table = added_at(g, places.op("Expand", g.op("Shape")), 0, s.build.joined(cells, width))
    return table.shaped(s.shape(s.x))


@RULES.rule("TopK")
def _top(s: Step, _: int) -> Term:
    return added_at(s.g, s.term(s.node.outputs[1]), s.attr("axis", -1), s.shape(s.x))


@RULES.rule(*_GATHERS)
def _scatter(s: Step, index: int) -> Term:
    op_type, settings, updates = s.node.op_type, s.settings("reduction"), s.input(2)

    def gathered(term: Term) -> Term:
        return term.op(_GATHERS[op_type], s.input(1), **settings)

    def scattered(into: Term, new: Term, reduction: str) -> Term:
        wide = into.widened().op(
            op_type, s.input(1), new.widened(), reduction=reduction, **settings
        )
        return wide.cast(into.dtype)

    match s.attr("reduction", "none"):
        case "none" if index:  # Of the updates to one place, only the one that stays counts.
            numbers = _numbered(s, updates).cast(ir.DataType.INT32)
            written = scattered(s.build.filled(0, numbers.dtype, s.shape(s.x)), numbers, "none")
            return gathered(written).op("Equal", numbers).pick(gathered(s.g), 0)
        case "none":
            return scattered(s.g, s.zeros(updates), "none")
        case "add":
            return gathered(s.g) if index else s.g
        case "mul" if index:  # The product of the other factors, of which some may be zero.
            is_zero = updates.op("Equal", 0)
            zeros, factors = is_zero.cast(updates.dtype), is_zero.pick(1, updates)
            is_alone = gathered(scattered(s.zeros(s.x), zeros, "add")).op("Equal", zeros)
            return is_alone.pick(gathered(s.g * scattered(s.x, factors, "mul")) / factors, 0)
        case "mul":
            return scattered(s.g, updates, "mul")
        case _:  # The elements that tie for an extreme share its gradient.
            kept = s.x.op("Equal", s.y).cast(s.y.dtype)
            taken = updates.op("Equal", gathered(s.y)).cast(s.y.dtype)
            share = s.g / scattered(kept, taken, "add")
            return gathered(share) * taken if index else share * kept


@RULES.rule("Slice")
@or_by_number
def _slice(s: Step, _: int) -> Term:
    axes = s.axes(3) or list(range(s.length(s.input(1), 0)))
    steps = s.ints(4) if s.has(4) else np.ones(len(axes), np.int64)
    g = s.g
    for at, axis in enumerate(axes):
        start, stop, step = (each[at : at + 1] for each in (s.ints(1), s.ints(2), steps))
        if isinstance(step, Term) or step[0] != 1:
            places = s.build.counted(s.size(s.x, axis)).op("Slice", start, stop, [0], step)
            g = _ungathered(s, g, places, axis)
        else:
            g = _put_back(s, g, start, axis)
    return g


def _put_back(s: Step, g: Term, start: Ints, axis: int) -> Term:
    ints, size = s.build.ints, s.size(s.x, axis)
    from_end = ints("Max", ints("Min", start, 0) + size, 0)
    before = ints("Where", ints("Less", start, 0), from_end, ints("Min", start, size))
    after = size - before - s.size(s.y, axis)
    rank = s.rank(s.x)
    pads = s.build.joined([0] * axis, before, [0] * (rank - 1), after, [0] * (rank - axis - 1))
    return g.op("Pad", pads)


@RULES.rule("Pad")
def _pad(s: Step, index: int) -> Term | None:
    if s.attr("mode", "constant") != "constant":
        return None if index else _pad_with_elements(s, index)
    pads, axes = s.ints(1), s.inputs(3)
    if index:
        is_padding = s.zeros(s.x).op("Pad", pads, 1, *axes)
        return (s.g * is_padding).op("ReduceSum", keepdims=0).shaped(s.shape(s.input(2)))
    if isinstance(pads, Term) or pads.min(initial=0) < 0 or s.has(3):
        return s.g.op("Pad", -pads, *([None, *axes] if s.has(3) else []))
    before, after = np.split(pads, 2)
    return s.g.sliced(before, np.where(after, -after, FAR), range(len(before)))


@or_by_number
def _pad_with_elements(s: Step, _: int) -> Term:
    axes, pads, g = s.axes(3) or list(range(s.rank(s.x))), s.ints(1), s.g
    for at, axis in enumerate(axes):
        pair = s.build.joined(pads[at : at + 1], pads[at + len(axes) : at + len(axes) + 1])
        if isinstance(pair, Term) or pair.any():
            places = s.build.counted(s.size(s.x, axis)).op("Pad", pair, **s.settings())
            g = _ungathered(s, g, places, axis)
    return g


@RULES.rule("Flatten", "Reshape", "Squeeze", "Unsqueeze")
def _view(s: Step, _: int) -> Term:
    return s.g.shaped(s.shape(s.x))


@RULES.rule("Transpose")
def _transpose(s: Step, _: int) -> Term:
    order = s.attr("perm")
    return s.g.op("Transpose", perm=tuple(np.argsort(order).tolist()) if order else None)


@RULES.rule("Concat")
def _concat(s: Step, index: int) -> Term:
    axis = s.attr("axis")
    if not (bounds := s.bounds):
        bounds.append(s.build.joined(0))
        for at in range(len(s.node.inputs)):
            bounds.append(bounds[-1] + s.size(s.input(at), axis))
    return s.g.sliced(bounds[index], bounds[index + 1], [axis])


@RULES.rule("Split")
def _split(s: Step, _: int) -> Term:
    parts = zip(s.gradients, s.node.outputs, strict=True)
    gradients = (g or s.zeros(s.term(y)) for g, y in parts)
    return s.build.op("Concat", *gradients, axis=s.attr("axis", 0))


@RULES.rule("Tile")
@or_by_number
def _tile(s: Step, _: int) -> Term:
    rank, repeats = s.rank(s.x), s.ints(1)
    pairs = (each for axis in range(rank) for each in (repeats[axis : axis + 1], s.size(s.x, axis)))
    return s.g.shaped(*pairs).sum(range(0, 2 * rank, 2)) if rank else s.g


@RULES.rule("SpaceToDepth")
def _space_to_depth(s: Step, _: int) -> Term:
    return s.g.op("DepthToSpace", blocksize=s.attr("blocksize"), mode=s.attr("mode", "DCR"))


@RULES.rule("DepthToSpace")
def _depth_to_space(s: Step, _: int) -> Term:
    block, shape = s.attr("blocksize"), s.shape(s.x)
    blocks = s.g.reshaped(0, 0, s.size(s.x, 2), block, s.size(s.x, 3), block)
    order = (0, 3, 5, 1, 2, 4) if s.attr("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.op("Transpose", perm=order).shaped(shape)


@RULES.rule("Trilu")
def _triangle(s: Step, _: int) -> Term:
    return s.g.op("Trilu", s.input(1) if s.has(1) else s.build.term(0), upper=s.attr("upper", 1))
