"""Operators that move, copy or make elements without computing on them."""

from fractions import Fraction
from functools import partial

from lowtide.graph.onnx.symbolic.dims import hint
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Blocked, Link, Op, Piece, Rule, Split, broadcast, require

RULES = RuleTable[Rule]()


@RULES.rule("Transpose")
def _transpose(op: Op, axis: int) -> Split:
    return Split({0: Link(op.attr("perm", range(len(op.out))[::-1])[axis])})


@RULES.rule("Unsqueeze")
def _unsqueeze(op: Op, axis: int) -> Split:
    added = op.axes(1, len(op.out)) or []
    require(axis not in added)
    return Split({0: Link(axis - sum(other < axis for other in added))})


@RULES.rule("Squeeze")
def _squeeze(op: Op, axis: int) -> Split:
    """Without `axes` it would also drop the axis of a chunk of one row."""
    removed = op.axes(1) or []
    require(removed)
    kept = [own for own in range(len(op.shape())) if own not in removed]
    return Split({0: Link(kept[axis])})


def _regrouped(op: Op, axis: int) -> Link:
    """Both tensors are the same [outer, inner] matrix, and both axes lead the inner part."""
    shape, outer = op.shape(), op.product(op.out[:axis])
    for own, extent in enumerate(shape):
        before = op.product(shape[:own])
        if not extent.is_one and before.grows_with(outer) and op.same(before, outer):
            require(extent.size and op.out[axis].size)
            if extent.grows_with(op.out[axis]):
                return Link(own, op.ratio(extent, op.out[axis]))
            return Link(own, Fraction(extent.size, op.out[axis].size), elastic=True)
    raise Blocked


@RULES.rule("Flatten")
def _flatten(op: Op, axis: int) -> Split:
    link, seam = _regrouped(op, axis), op.attr("axis", 1)
    is_in_columns = link.axis >= (seam + len(op.shape()) if seam < 0 else seam)
    require(is_in_columns == (axis == 1))
    return Split({0: link})


@RULES.rule("Reshape")
def _reshape(op: Op, axis: int) -> Split:
    link = _regrouped(op, axis)
    others = [extent for other, extent in enumerate(op.out) if other != axis]
    if link.axis != axis:
        require(not _copies(op, link.axis) and not (link.elastic and _copies(op, axis)))

    def resize(piece: Piece) -> None:
        build, shape = piece.build, piece.input(1)
        if all(extent.is_constant and extent.size for extent in others):
            sizes = [extent.size for extent in others]
            piece.inputs[1] = build.ints(*sizes[:axis], -1, *sizes[axis:])
        elif link.elastic:
            whole = build.entry(shape, axis)  # Also 0 or -1, which hold for the piece too.
            piece.inputs[1] = build.with_entry(shape, axis, build.min(whole, piece.rows(whole)))
        else:
            given = build.length(piece.input(0), link.axis)
            rows = build.div(build.mul(given, link.ratio.denominator), link.ratio.numerator)
            piece.inputs[1] = build.with_entry(shape, axis, rows)

    return Split({0: link}, resize)


def _copies(op: Op, axis: int) -> bool:
    """Whether a Reshape has a 0 there, which would take the size from the piece."""
    is_kept = axis < min(len(op.out), len(op.shape())) and op.out[axis] == op.shape()[axis]
    return is_kept and hint(op.contents(1).tolist()[axis]) == 0


def _make_fewer_rows(position: int, entry: int, piece: Piece) -> None:
    shape = piece.input(position)
    rows = piece.rows(piece.build.entry(shape, entry))
    piece.inputs[position] = piece.build.with_entry(shape, entry, rows)


@RULES.rule("ConstantOfShape")
def _constant_of_shape(op: Op, axis: int) -> Split:
    require(op.is_sized(0))
    return Split({}, partial(_make_fewer_rows, 0, axis))


@RULES.rule("Expand")
def _expand(op: Op, axis: int) -> Split:
    links, entry = broadcast(op, axis, 0), axis - (len(op.out) - op.count(1))

    def leave_as_given(piece: Piece) -> None:
        piece.inputs[1] = piece.build.with_entry(piece.input(1), entry, 1)

    if entry < 0:
        return Split(links)
    return Split(links, leave_as_given if links else partial(_make_fewer_rows, 1, entry))


@RULES.rule("Tile")
def _tile(op: Op, axis: int) -> Split:
    require(op.is_sized(1))
    if op.shape()[axis].is_one:
        return Split({}, partial(_make_fewer_rows, 1, axis))
    require(op.same(op.shape()[axis], op.out[axis]))
    return Split({0: Link(axis)})


@RULES.rule("Concat")
def _concat(op: Op, axis: int) -> Split:
    require(axis != op.axis())
    require(all(op.same(op.shape(position)[axis], op.out[axis]) for position in op.positions))
    return Split(dict.fromkeys(op.positions, Link(axis)))


@RULES.rule("Gather")
def _gather(op: Op, axis: int) -> Split:
    first, taken = op.axis(0), len(op.shape(1))
    if first <= axis < first + taken:
        return Split({1: Link(axis - first)})
    return Split({0: Link(axis if axis < first else axis - taken + 1)})


@RULES.rule("GatherElements")
def _gather_elements(op: Op, axis: int) -> Split:
    if axis == op.axis(0):
        return Split({1: Link(axis)})
    require(op.same(op.shape()[axis], op.out[axis]))
    return Split({0: Link(axis), 1: Link(axis)})


@RULES.rule("GatherND")
def _gather_nd(op: Op, axis: int) -> Split:
    if axis < op.attr("batch_dims", 0):
        require(op.same(op.shape()[axis], op.shape(1)[axis]))
        return Split({0: Link(axis), 1: Link(axis)})
    if axis < len(op.shape(1)) - 1:
        return Split({1: Link(axis)})
    return Split({0: Link(axis + len(op.shape()) - len(op.out))})


@RULES.rule("ScatterElements")
def _scatter_elements(op: Op, axis: int) -> Split:
    require(axis != op.axis(0) and op.same(op.shape(1)[axis], op.out[axis]))
    return Split(dict.fromkeys(range(3), Link(axis)))


@RULES.rule("ScatterND")
def _scatter_nd(op: Op, axis: int) -> Split:
    require(axis >= op.count(1, -1))
    return Split({0: Link(axis), 2: Link(axis + len(op.shape(2)) - len(op.out))})


@RULES.rule("OneHot")
def _one_hot(op: Op, axis: int) -> Split:
    added = op.attr("axis", -1) % len(op.out)
    require(axis != added)
    return Split({0: Link(axis - (axis > added))})


@RULES.rule("GridSample")
def _grid_sample(op: Op, axis: int) -> Split:
    """The grid may point anywhere in the image, so only the grid is cut along space."""
    if axis == 0:
        return Split({0: Link(0), 1: Link(0)})
    return Split({0: Link(1)} if axis == 1 else {1: Link(axis - 1)})
