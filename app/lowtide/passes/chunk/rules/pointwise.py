"""Operators that work on each element alone."""

from lowtide.graph.onnx.traits import Trait
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Link, Op, Piece, Rule, Split, broadcast, is_cut, require

RULES = RuleTable[Rule]()


@RULES.rule(*Trait.ELEMENTWISE.op_types, "Dropout", "Identity")
def elementwise(op: Op, axis: int) -> Split:
    return Split(broadcast(op, axis, *op.positions))


@RULES.rule("CastLike")
def _cast_like(op: Op, axis: int) -> Split:
    return Split({0: Link(axis)})


@RULES.rule("QuantizeLinear", "DequantizeLinear")
def _quantize(op: Op, axis: int) -> Split:
    """The scale is one number, one for each index of an axis, or one for each block of it."""
    scale, parameters = op.shape(1), op.positions[1:]
    if op.attr("block_size", 0):
        require(axis != op.axis(1))
        return Split(dict.fromkeys(op.positions, Link(axis)))
    per_axis = scale and axis == op.axis(1) and is_cut(op, op.product(scale), op.out[axis])
    return Split({0: Link(axis)} | (dict.fromkeys(parameters, Link(0)) if per_axis else {}))


@RULES.rule("BatchNormalization")
def _batch_normalization(op: Op, axis: int) -> Split:
    require(not op.attr("training_mode", 0) and len(op.node.outputs) == 1)
    return Split({0: Link(axis)} | (dict.fromkeys(range(1, 5), Link(0)) if axis == 1 else {}))


@RULES.rule("Trilu")
def _trilu(op: Op, axis: int) -> Split:
    """The diagonal moves with the piece's first row or column."""
    from_last, is_shifted = len(op.out) - axis, op.has(1)

    def move_diagonal(piece: Piece) -> None:
        build = piece.build
        k = build.index_op("Reshape", piece.input(1), build.ints(1)) if is_shifted else 0
        moved = (build.add if from_last == 2 else build.sub)(k, piece.first_row())
        piece.inputs[1:] = [build.scalar(moved)]

    return Split({0: Link(axis)}, move_diagonal if from_last <= 2 else None)
