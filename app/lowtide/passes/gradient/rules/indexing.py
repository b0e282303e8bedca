"""Operators that choose or repeat elements. Each gradient is added to where it was read from.

Sums use ScatterElements, since a runtime may share a ScatterND's repeated indices among threads.
"""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.rule_table import RuleTable
from lowtide.passes.gradient.step import NoRule, Rule, Step
from lowtide.passes.terms import Ints, Term

RULES = RuleTable[Rule]()
_GATHERS = {"ScatterElements": "GatherElements", "ScatterND": "GatherND"}
_RESIZING = (
    "antialias",
    "coordinate_transformation_mode",
    "cubic_coeff_a",
    "exclude_outside",
    "mode",
    "nearest_mode",
)


def added_at(g: Term, places: Term, axis: int, shape: Ints) -> Term:
    """Zeros of this shape, plus each element of `g` at its place along the axis."""
    zeros = g.writer.filled(0, g.widened().dtype, shape)
    sums = zeros.op("ScatterElements", places, g.widened(), axis=axis, reduction="add")
    return sums.cast(g.dtype)


def _ungathered(s: Step, g: Term, places: Term, axis: int) -> Term:
    """Undoes taking the first input's slices at a vector of places. Other axes stay as in `g`."""
    shape = g.op("Shape")
    spread = places.unsqueezed(range(1, s.rank(s.x) - axis)).op("Expand", shape)
    whole = s.writer.joined(shape[:axis], s.size(s.x, axis), shape[axis + 1 :])
    return added_at(g, spread, axis, whole)


@RULES.rule("Gather")
def _gather(s: Step, _: int) -> Term:
    axis, shape = s.axis(0), s.shape(s.x)
    g = s.g.reshaped(shape[:axis], -1, shape[axis + 1 :])
    return _ungathered(s, g, s.input(1).reshaped(-1), axis)


@RULES.rule("GatherElements")
def _gather_elements(s: Step, _: int) -> Term:
    return added_at(s.g, s.input(1), s.axis(0), s.shape(s.x))


@RULES.rule("GatherND")
def _gather_nd(s: Step, _: int) -> Term:
    """Gathering from the numbers of the indexed cells tells which cell each row came from."""
    batch, shape = s.attr("batch_dims", 0), s.shape(s.x)
    depth = batch + s.fact(s.input(1).value).shape[-1]
    cells, width = s.elements(range(depth)), s.elements(range(depth, s.rank(s.x)))
    numbers = s.writer.counted(cells).reshaped(shape[:depth])
    places = numbers.op("GatherND", s.input(1), batch_dims=batch).reshaped(-1, 1)
    g = s.g.reshaped(-1, width)
    table = added_at(g, places.op("Expand", g.op("Shape")), 0, s.writer.joined(cells, width))
    return table.reshaped(shape)


@RULES.rule("TopK")
def _top(s: Step, _: int) -> Term:
    return added_at(s.g, s.term(s.node.outputs[1]), s.axis(-1), s.shape(s.x))


@RULES.rule(*_GATHERS)
def _scatter(s: Step, index: int) -> Term:
    if (reduction := s.attr("reduction", "none")) not in ("none", "add"):
        raise NoRule(f"with the reduction {reduction}")
    op_type, settings = s.node.op_type, s.settings(but="reduction")
    if index:
        return s.g.op(_GATHERS[op_type], s.input(1), **settings)
    if reduction == "add":
        return s.g
    return s.g.op(op_type, s.input(1), s.zeros(s.input(2)), **settings)


@RULES.rule("Slice")
def _slice(s: Step, _: int) -> Term:
    axes = s.axes(3) or list(range(s.fact(s.input(1).value).elements))
    steps = s.listed(4) if s.has(4) else [1] * len(axes)
    g = s.g
    for at, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        start, stop = s.ints(1)[at : at + 1], s.ints(2)[at : at + 1]
        if step == 1:
            g = _put_back(s, g, start, axis)
        else:
            places = s.writer.counted(s.size(s.x, axis)).op("Slice", start, stop, [0], [step])
            g = _ungathered(s, g, places, axis)
    return g


def _put_back(s: Step, g: Term, start: Ints, axis: int) -> Term:
    ints, size = s.writer.ints, s.size(s.x, axis)
    from_end = ints("Max", ints("Min", start, 0) + size, 0)
    before = ints("Where", ints("Less", start, 0), from_end, ints("Min", start, size))
    after = size - before - s.size(s.y, axis)
    rank = s.rank(s.x)
    pads = s.writer.joined([0] * axis, before, [0] * (rank - 1), after, [0] * (rank - axis - 1))
    return g.op("Pad", pads)


@RULES.rule("Pad")
def _pad(s: Step, index: int) -> Term:
    if index:
        raise NoRule("with respect to its constant")
    axes, pads = s.axes(3) or list(range(s.rank(s.x))), s.ints(1)
    count, mode = len(axes), s.attr("mode", "constant")
    if mode == "constant":
        if isinstance(pads, Term) or pads.min() < 0:
            return s.g.op("Pad", -pads, *([None, axes] if s.has(3) else []))
        return s.g.sliced(pads[:count], np.where(pads[count:], -pads[count:], FAR), axes)
    g = s.g
    for at, axis in enumerate(axes):
        pair = s.writer.joined(pads[at : at + 1], pads[at + count : at + count + 1])
        if isinstance(pair, Term) or pair.any():
            places = s.writer.counted(s.size(s.x, axis)).op("Pad", pair, mode=mode)
            g = _ungathered(s, g, places, axis)
    return g


@RULES.rule("Resize")
def _resize(s: Step, index: int) -> Term:
    """Along each axis, resizing is a product with a matrix: the identity, resized."""
    if index:
        raise NoRule("with respect to its scales")
    if s.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NoRule("that crops")
    if s.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NoRule("that keeps the aspect ratio")
    g, rank = s.g, s.rank(s.x)
    for at, axis in enumerate(each % rank for each in s.attr("axes", range(rank))):
        if not _stays(s, at, axis):
            product = g.swapped(axis, -1, rank) @ _resized_identity(s, at, axis)
            g = product.swapped(axis, -1, rank)
    return g


def _stays(s: Step, at: int, axis: int) -> bool:
    if s.has(3):
        pairs = s.extents.sizes(s.x.value, s.y.value, axis)
        return bool(pairs) and all(before == after for before, after in pairs)
    scales = s.extents.fixed.get(s.input(2).value)
    return scales is not None and scales.data is not None and bool(scales.data[at] == 1)


def _resized_identity(s: Step, at: int, axis: int) -> Term:
    size = s.size(s.x, axis)
    places = s.writer.counted(size)
    identity = places.unsqueezed([1]).op("Equal", places).cast(ir.DataType.FLOAT)
    settings = {name: s.attr(name) for name in _RESIZING if name in s.node.attributes}
    if s.has(3):
        sizes = s.writer.joined(s.size(s.y, axis), size)
        return identity.op("Resize", None, None, sizes, **settings).cast(s.x.dtype)
    scales = s.input(2)[at : at + 1].op("Concat", np.ones(1, np.float32), axis=0)
    return identity.op("Resize", None, scales, **settings).cast(s.x.dtype)
