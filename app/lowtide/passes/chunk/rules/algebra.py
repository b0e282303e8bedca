"""Matrix products."""

from lowtide.passes.chunk.rules.split import Link, Op, RuleTable, Split, require

RULES = RuleTable()


def _product_links(op: Op, axis: int, left: int, right: int) -> dict[int, Link]:
    a, b, rank = op.shape(left), op.shape(right), len(op.out)
    require(len(a) > 1)
    if len(b) == 1:
        return {left: Link(axis)}
    if axis < rank - 2:
        return op.broadcast(axis, left, right)
    return {left: Link(len(a) - 2)} if axis == rank - 2 else {right: Link(len(b) - 1)}


@RULES.rule("MatMul")
def _matmul(op: Op, axis: int) -> Split:
    return Split(_product_links(op, axis, 0, 1))


@RULES.rule("MatMulInteger", "QLinearMatMul")
def _quantized_matmul(op: Op, axis: int) -> Split:
    """An operand is cut only if its scale and zero point are the same all over."""
    parameters = (
        {0: (2,), 1: (3,)} if op.node.op_type == "MatMulInteger" else {0: (1, 2), 3: (4, 5)}
    )
    links = _product_links(op, axis, *parameters)
    for operand in links:
        require(all(op.product(op.shape(p)).is_one for p in parameters[operand] if op.has(p)))
    return Split(links)


@RULES.rule("Gemm")
def _gemm(op: Op, axis: int) -> Split:
    transposed = op.attr("transB" if axis else "transA", 0)
    return Split({axis: Link(1 - axis if transposed else axis)} | op.broadcast(axis, 2))


@RULES.rule("Einsum")
def _einsum(op: Op, axis: int) -> Split:
    operands, result = _einsum_labels(op)
    links = {}
    for position, labels in enumerate(operands):
        owns = [own for own, label in enumerate(labels) if label == result[axis]]
        require(len(owns) <= 1)
        if owns and not op.shape(position)[owns[0]].is_one:
            require(op.shape(position)[owns[0]] == op.out[axis])
            links[position] = Link(owns[0])
    return Split(links)


def _einsum_labels(op: Op) -> tuple[list[list[str]], list[str]]:
    """A label for each axis. Those under an ellipsis are numbered from its end."""
    terms, arrow, result = op.attr("equation").replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in terms if label.isalpha() and terms.count(label) == 1)
        result = "..." + "".join(once)

    def labels(term: str, rank: int) -> list[str]:
        head, _, tail = term.partition("...")
        return [*head, *map(str, range(rank - len(head) - len(tail), 0, -1)), *tail]

    operands = [labels(term, len(op.shape(i))) for i, term in enumerate(terms.split(","))]
    return operands, labels(result, len(op.out))
