"""Resize. A corner-aligned one can be split only after `decompositions` has rewritten it."""

from fractions import Fraction

from lowtide.graph.onnx.operators import RuleTable
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.rules.split import Link, Piece, Rule, Split

RULES = RuleTable[Rule]()

_REACH = {"nearest": 1, "linear": 1, "cubic": 2}
"""The input rows that a mode reads on each side of an output row."""

_SHIFTABLE = ("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
"""The grids that look the same from the start of any strip."""

_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}
"""The grids and roundings with which `nearest` only repeats each row, and needs no halo."""


@RULES.rule("Resize")
def _resize(op: Op, axis: int) -> Split:
    """Along an axis that is multiplied by a whole number, or divided by a power of two."""
    resized = op.axes(4) or list(range(len(op.out)))
    require(not op.attr("coordinate_transformation_mode", "").startswith("tf_"))
    if axis not in resized:
        return Split({0: Link(axis)})
    entry = resized.index(axis)
    if not (op.has(3) and op.count(3)):
        return Split({0: _scaled(op, axis, Fraction(float(op.data(2)[entry])))})
    require(op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")
    factor = op.ratio(op.out[axis], op.shape()[axis])
    require(op.shape(3)[0].fixed and (factor >= 1 or op.shape()[axis].is_constant))

    def resize_fewer_rows(piece: Piece) -> None:
        build = piece.build
        rows = build.mul(build.length(piece.input(0), axis), factor.numerator)
        rows = build.div(rows, factor.denominator)
        piece.inputs[3] = build.with_entry(piece.input(3), entry, rows)

    return Split({0: _scaled(op, axis, factor)}, resize_fewer_rows)


def _scaled(op: Op, axis: int, factor: Fraction) -> Link:
    grid, mode = op.attr("coordinate_transformation_mode", "half_pixel"), op.attr("mode", "nearest")
    if factor == 1:
        return Link(axis)
    if factor.denominator == 1:
        require(factor and grid in _SHIFTABLE)
        rounding = op.attr("nearest_mode", "round_prefer_floor")
        reach = 0 if mode == "nearest" and (grid, rounding) in _REPEATING else _REACH[mode]
        return Link(axis, 1 / factor, reach, reach)
    require(factor.numerator == 1 and factor.denominator.bit_count() == 1)
    require(grid in ("asymmetric", "half_pixel") and not op.attr("antialias", 0))
    reach = _REACH[mode] - 1
    return Link(axis, 1 / factor, reach, reach, rounds=True)
