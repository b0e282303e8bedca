"""Resize. Along each axis it is a product with a matrix: the identity, resized."""

import onnx_ir as ir

from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Ints, Term
from lowtide.passes.gradient.step import NoRule, Rule, Step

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
        region = s.shapes.contents(s.input(_REGION).value)
        if region is None or region[at::count].tolist() != [0, 1]:
            return False
    if _has_sizes(s):
        return s.shapes.are_equal(s.x.value, axis, s.y.value, axis)
    scales = s.shapes.contents(s.input(_SCALES).value)
    return scales is not None and bool(scales[at] == 1)


def _resized_identity(s: Step, at: int, axis: int, count: int) -> Term:
    """Its columns are the channels of an image that is one pixel wide."""
    size, width = s.size(s.x, axis), _width(s, at)
    image = s.build.identity(size, ir.DataType.FLOAT).unsqueezed([0, 3])

    def floats(*parts: Term | list[int]) -> Term:
        vectors = (s.build.term(part).cast(ir.DataType.FLOAT) for part in parts)
        return s.build.op("Concat", *vectors, axis=0)

    region = scales = sizes = None
    if _crops(s):
        start, stop = (s.input(_REGION)[each : each + 1] for each in (at, at + count))
        region = floats([0, 0], start, [0, 1, 1], stop, [1])
    if _has_sizes(s):
        sizes = s.build.joined(1, size, s.size(s.y, axis), width)
    else:
        scales = floats([1, 1], s.input(_SCALES)[at : at + 1], s.build.term(width))
    settings = s.settings("axes", "extrapolation_value")
    resized = image.op("Resize", region, scales, sizes, **settings).sliced([0], [1], [3])
    return resized.op("Squeeze", [0, 3]).swapped(0, 1, 2).cast(s.x.dtype)


def _width(s: Step, at: int) -> Ints:
    """onnxruntime only copies a tensor whose whole shape stays, whatever the scales are.

    An axis can keep its size and still be resampled, so the image is widened to a width of 2
    just when the node changes some size.
    """
    scales = None if _has_sizes(s) else s.shapes.contents(s.input(_SCALES).value)
    if not _crops(s) and (_has_sizes(s) or (scales is not None and not 1 < scales[at] < 2)):
        return s.build.joined(1)
    changes = s.build.op("Abs", s.shape(s.y) - s.shape(s.x))
    return changes.op("ReduceSum").op("Min", 1) + 1
