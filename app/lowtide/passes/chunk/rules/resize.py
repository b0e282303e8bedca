"""Resize, which is split in one of two ways.

By a whole factor, most grids look the same from the start of any strip, so the node runs on a strip
with a halo. Any other grid depends on the whole length: that of a corner-aligned Resize, or of one
to a skip connection's size, whose factor is 2 only at even sizes. Each row of a piece is then
looked up by its number, and the node is left to resize the other axes.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.symbolic.dims import degree, slope
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Link, Op, Piece, Rule, Split, Strip, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor

RULES = RuleTable[Rule]()

_SCALES, _SIZES = 2, 3
_FLOAT, _INT32 = ir.DataType.FLOAT, ir.DataType.INT32

_REACH = {"nearest": 1, "linear": 1, "cubic": 2}
"""The input rows that a mode reads on each side of an output row."""

_SHIFTABLE = ("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
"""The grids that look the same from the start of any strip."""

_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}
"""The grids and roundings with which `nearest` only repeats each row, and needs no halo."""

_OFFSETS = {
    **dict.fromkeys(_SHIFTABLE, (Fraction(1, 2),)),
    "asymmetric": (Fraction(0),),
    "align_corners": (Fraction(0), Fraction(1)),
}
"""Output row y lies at input row `ratio * y + (ratio - 1) * offset`, within these offsets."""

_MOST_ROWS = 1 << 18
_ROUNDING_ROWS = Fraction(1, 8)
"""A runtime places a row in float32. Among `_MOST_ROWS`, it is off by less than this."""

_MOST_GRANULE = 64


@dataclass(frozen=True)
class _Sampling:
    mode: str
    grid: str
    rounding: str

    @classmethod
    def of(cls, op: Op) -> "_Sampling":
        grid = op.attr("coordinate_transformation_mode", "half_pixel")
        return cls(op.attr("mode", "nearest"), grid, op.attr("nearest_mode", "round_prefer_floor"))


@RULES.rule("Resize")
def _resize(op: Op, axis: int) -> Split:
    resized = op.axes(4) or list(range(len(op.out)))
    require(_Sampling.of(op).grid in _OFFSETS)
    if axis not in resized:
        return Split({0: Link(axis)})
    by = _by_sizes if op.has(_SIZES) and op.count(_SIZES) else _by_scales
    return by(op, axis, resized.index(axis))


def _by_scales(op: Op, axis: int, entry: int) -> Split:
    scales = op.data(_SCALES).copy()
    factor, scales[entry] = Fraction(float(scales[entry])), 1
    if link := _shifting(op, axis, factor):
        return Split({0: link})
    require(factor.denominator == 1 and _can_look_up(op, axis))

    def keep_rows(piece: Piece) -> None:
        piece.inputs[_SCALES] = piece.build.constant(scales)

    return Split(_band(op, axis), keep_rows, lookup=partial(_look_up, _Sampling.of(op), axis))


def _by_sizes(op: Op, axis: int, entry: int) -> Split:
    """The sample's factor is assumed only if no lookup serves, or the size is the caller's."""
    given, made = op.shape()[axis], op.out[axis]
    require(op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")
    require(op.shape(_SIZES)[0].fixed and given.size and made.size)
    factor = Fraction(made.size, given.size)
    link = _shifting(op, axis, factor) if factor >= 1 or given.is_constant else None
    is_independent = given.varies and made.varies and not made.grows_with(given)
    if link and (made.over(given) or is_independent or not _can_look_up(op, axis)):
        return Split({0: link}, partial(_scale_rows, axis, entry, op.ratio(made, given)))
    require(_can_look_up(op, axis))
    keep_rows = partial(_scale_rows, axis, entry, Fraction(1))
    return Split(_band(op, axis), keep_rows, lookup=partial(_look_up, _Sampling.of(op), axis))


def _scale_rows(axis: int, entry: int, factor: Fraction, piece: Piece) -> None:
    build = piece.build
    rows = build.mul(build.length(piece.input(0), axis), factor.numerator)
    rows = build.div(rows, factor.denominator)
    piece.inputs[_SIZES] = build.with_entry(piece.input(_SIZES), entry, rows)


def _shifting(op: Op, axis: int, factor: Fraction) -> Link | None:
    """If the node can run on a strip: the factor is a whole number, or one over a power of two."""
    sampling = _Sampling.of(op)
    reach = _REACH[sampling.mode]
    if factor == 1:
        return Link(axis)
    if factor and factor.denominator == 1 and sampling.grid in _SHIFTABLE:
        repeats = sampling.mode == "nearest" and (sampling.grid, sampling.rounding) in _REPEATING
        return Link(axis, 1 / factor) if repeats else Link(axis, 1 / factor, reach, reach)
    halves = factor.numerator == 1 and factor.denominator.bit_count() == 1
    if halves and sampling.grid in ("asymmetric", "half_pixel") and not op.attr("antialias", 0):
        return Link(axis, 1 / factor, reach - 1, reach - 1, rounds=True)
    return None


def _can_look_up(op: Op, axis: int) -> bool:
    """Only floats are blended. A runtime may resize dequantized ones as the integers they were."""
    given, made, mode = op.shape()[axis], op.out[axis], _Sampling.of(op).mode
    maker = op.input(0).producer()
    is_float = op.dtype() == _FLOAT and not (maker and is_operator(maker, "DequantizeLinear"))
    is_exact = mode == "nearest" or (mode == "linear" and is_float)
    has_lengths = given.is_readable and made.is_readable and 0 < given.size <= _MOST_ROWS
    return is_exact and has_lengths and not op.attr("antialias", 0)


def _band(op: Op, axis: int) -> dict[int, Link]:
    """The input rows that a piece may look up. Without a steady ratio, the input is read whole."""
    given, made = op.shape()[axis], op.out[axis]
    if (ratio := _steady_ratio(given, made)) is None:
        return {}
    excess = given.dim * ratio.denominator - made.dim * ratio.numerator
    drift = Fraction(max(map(abs, op.bounds(excess))), ratio.denominator) + _ROUNDING_ROWS
    op.assume(_MOST_ROWS - given.dim)
    offsets = [(ratio - 1) * offset for offset in _OFFSETS[_Sampling.of(op).grid]]
    before, after = drift - min(offsets), drift + max(offsets) + 1 - ratio
    return {0: Link(axis, ratio, max(before, Fraction()), max(after, Fraction()), approximate=True)}


def _steady_ratio(given: Extent, made: Extent) -> Fraction | None:
    """A simple ratio of the two lengths, from which they stray by a few rows at any size."""
    if given.is_constant and made.is_constant:
        exact = Fraction(given.size, made.size)
        ratios = filter(None, map(exact.limit_denominator, range(1, _MOST_GRANULE + 1)))
        return next((it for it in ratios if abs(it - exact) * made.size <= math.ceil(it)), None)
    if not (given.grows_with(made) and degree(made.dim) == 1 and slope(made.dim) > 0):
        return None
    ratio = slope(given.dim) / slope(made.dim)
    return ratio if ratio > 0 and ratio.denominator <= _MOST_GRANULE else None


def _look_up(sampling: _Sampling, axis: int, strip: Strip) -> ir.Value:
    """Gathers the piece's rows or, for a linear Resize, blends two for each.

    Which rows those are, and in what shares, the runtime itself tells: it is given the rows'
    numbers to resize. A formula of ours could round a tie the other way.
    """
    build, like = strip.build, strip.like
    table = Tensor(_INT32, (strip.given,), guards=like.guards)
    numbers = build.op("Cast", build.count(0, strip.given_rows, strip.given), like=table, to=_INT32)

    def nearest(rounding: str) -> ir.Value:
        return _resized(strip, numbers, _Sampling("nearest", sampling.grid, rounding))

    def gathered(rows: ir.Value) -> ir.Value:
        indices = Tensor(ir.DataType.INT64, build.sizes[rows].shape, guards=like.guards)
        rows = build.op("Cast", rows, like=indices, to=indices.dtype)
        if strip.offset != 0:
            rows = build.op("Sub", rows, build.ints(strip.offset), like=indices)
        return build.op("Gather", strip.value, rows, like=like, axis=axis)

    if sampling.mode == "nearest":
        return gathered(nearest(sampling.rounding))
    lower = nearest("floor")
    below, above = gathered(lower), gathered(nearest("ceil"))
    share = _upper_share(strip, numbers, lower, sampling)
    if trailing := len(like.shape) - axis - 1:
        column = Tensor(_FLOAT, (like.shape[axis], *[ONE] * trailing), guards=like.guards)
        share = build.with_axes("Unsqueeze", share, range(1, trailing + 1), column)
    # Each is weighted, as in the kernel: the difference of two finite rows may overflow.
    rest = build.op("Sub", build.constant(np.array(1, np.float32)), share, like=build.sizes[share])
    terms = (build.op("Mul", *each, like=like) for each in ((below, rest), (above, share)))
    return build.op("Add", *terms, like=like)


def _upper_share(strip: Strip, numbers: ir.Value, lower: ir.Value, sampling: _Sampling) -> ir.Value:
    """Of two neighbours one is odd, so blending their parities gives that one's share."""
    build = strip.build

    def parity(rows: ir.Value) -> ir.Value:
        tensor = build.sizes[rows]
        odd = build.op("Mod", rows, build.constant(np.array(2, np.int32)), like=tensor)
        floats = Tensor(_FLOAT, tensor.shape, guards=tensor.guards)
        return build.op("Cast", odd, like=floats, to=_FLOAT)

    # onnxruntime has no linear Resize of a vector.
    matrix = Tensor(_FLOAT, (ONE, strip.given), guards=strip.like.guards)
    row = build.with_axes("Unsqueeze", parity(numbers), [0], matrix)
    lower_parity = parity(lower)
    like = build.sizes[lower_parity]
    odd_share = build.with_axes("Squeeze", _resized(strip, row, sampling), [0], like)
    return build.op("Abs", build.op("Sub", odd_share, lower_parity, like=like), like=like)


def _resized(strip: Strip, table: ir.Value, sampling: _Sampling) -> ir.Value:
    """Resizes a table's last axis as the node does the whole input, and gives the piece's part."""
    build, tensor = strip.build, strip.build.sizes[table]
    last = len(tensor.shape) - 1
    unused = build.constant(np.zeros(0, np.float32)) if build.opset < 13 else None
    whole = build.op(
        "Resize",
        *(table, unused, unused, build.ints(*[1] * last, strip.made_rows)),
        like=tensor.along(last, strip.made, strip.like.guards),
        mode=sampling.mode,
        coordinate_transformation_mode=sampling.grid,
        nearest_mode=sampling.rounding,
    )
    like = tensor.along(last, strip.rows, strip.like.guards)
    return build.slice(whole, last, strip.first, strip.stop, like)
