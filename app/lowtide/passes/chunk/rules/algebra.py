"""Matrix products."""

from lowtide.graph.onnx.operators import spelled_out
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Link, Op, Rule, Split, broadcast, is_cut, require
from lowtide.passes.chunk.sizes import ONE

RULES = RuleTable[Rule]()

_QUANTIZED_OPERANDS: dict[str, dict[int, tuple[int, ...]]] = {
    "MatMulInteger": {0: (2,), 1: (3,)},
    "QLinearMatMul": {0: (1, 2), 3: (4, 5)},
}
"""The positions of the two operands, each with those of its scale and zero point."""


def _product_links(op: Op, axis: int, left: int, right: int) -> dict[int, Link]:
    a, b, rank = op.shape(left), op.shape(right), len(op.out)
    require(len(a) > 1)
    if len(b) == 1:
        return {left: Link(axis)}
    if axis < rank - 2:
        return broadcast(op, axis, left, right)
    return {left: Link(len(a) - 2)} if axis == rank - 2 else {right: Link(len(b) - 1)}


@RULES.rule("MatMul")
def _matmul(op: Op, axis: int) -> Split:
    return Split(_product_links(op, axis, 0, 1))


@RULES.rule(*_QUANTIZED_OPERANDS)
def _quantized_matmul(op: Op, axis: int) -> Split:
    """An operand is cut only if its scale and zero point are the same all over."""
    parameters = _QUANTIZED_OPERANDS[op.node.op_type]
    links = _product_links(op, axis, *parameters)
    for operand in links:
        given = filter(op.has, parameters[operand])
        require(all(op.same(op.product(op.shape(position)), ONE) for position in given))
    return Split(links)


@RULES.rule("Gemm")
def _gemm(op: Op, axis: int) -> Split:
    transposed = op.attr("transB" if axis else "transA", 0)
    return Split({axis: Link(1 - axis if transposed else axis)} | broadcast(op, axis, 2))


@RULES.rule("Einsum")
def _einsum(op: Op, axis: int) -> Split:
    ranks = [len(op.shape(position)) for position in op.positions]
    operands, result = spelled_out(op.attr("equation"), ranks)
    links = {}
    for position, labels in enumerate(operands):
        owns = [own for own, label in enumerate(labels) if label == result[axis]]
        require(len(owns) <= 1)
        if owns and is_cut(op, op.shape(position)[owns[0]], op.out[axis]):
            links[position] = Link(owns[0])
    return Split(links)
