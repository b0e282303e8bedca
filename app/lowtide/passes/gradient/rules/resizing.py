"""Resize. Along each axis it is a product with a matrix: the identity, resized."""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.rule_table import RuleTable
from lowtide.passes.gradient.step import NoRule, Rule, Step
from lowtide.passes.terms import Term

RULES = RuleTable[Rule]()
_REGION, _SCALES, _SIZES = 1, 2, 3


@RULES.rule("Resize")
def _resize(s: Step, index: int) -> Term:
    if index:
        raise NoRule(f"with respect to its {'region' if index == _REGION else 'scales'}")
    g, rank = s.g, s.rank(s.x)
    axes = [axis % rank for axis in s.attr("axes", range(rank))]
    for at, axis in enumerate(axes):
        if not _stays(s, at, axis, len(axes)):
            product = g.swapped(axis, -1, rank) @ _resized_identity(s, at, axis, len(axes))
            g = product.swapped(axis, -1, rank)
    return g


def _crops(s: Step) -> bool:
    return bool(s.attr("coordinate_transformation_mode") == "tf_crop_and_resize")


def _has_sizes(s: Step) -> bool:
    """An empty tensor stands for one that is left out."""
    return s.has(_SIZES) and not (s.has(_SCALES) and s.length(s.input(_SCALES), 0))


def _stays(s: Step, at: int, axis: int, count: int) -> bool:
    if _crops(s):
        region = s.extents.contents(s.input(_REGION).value)
        if region is None or region[at::count].tolist() != [0, 1]:
            return False
    if _has_sizes(s):
        return s.extents.are_equal(s.x.value, axis, s.y.value, axis)
    scales = s.extents.contents(s.input(_SCALES).value)
    return scales is not None and bool(scales[at] == 1)


def _resized_identity(s: Step, at: int, axis: int, count: int) -> Term:
    size, one = s.size(s.x, axis), np.ones(1, np.float32)
    identity = s.writer.identity(size, ir.DataType.FLOAT)
    region = scales = sizes = None
    if _crops(s):
        bounds = s.input(_REGION).cast(ir.DataType.FLOAT)
        start, stop = bounds[at : at + 1], bounds[at + count : at + count + 1]
        region = start.op("Concat", 0 * one, stop, one, axis=0)
    if _has_sizes(s):
        sizes = s.writer.joined(s.size(s.y, axis), size)
    else:
        scales = s.input(_SCALES)[at : at + 1].op("Concat", one, axis=0)
    settings = s.settings("axes", "extrapolation_value")
    return identity.op("Resize", region, scales, sizes, **settings).cast(s.x.dtype)
