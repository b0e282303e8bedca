"""Products of matrices and tensors."""

import string
from collections import Counter

from lowtide.passes.gradient.step import NoRule, RuleTable, Step
from lowtide.passes.gradient.terms import Term

RULES = RuleTable()


@RULES.rule("MatMul")
def _matmul(s: Step, index: int) -> Term:
    a, b = s.x, s.input(1)
    a_rank, b_rank = s.rank(a), s.rank(b)
    if b_rank == 1:
        g = s.g.unsqueezed([-1])
        return (g * a).sum(range(a_rank - 1)) if index else g * b
    if a_rank == 1:
        g = s.g.unsqueezed([-2])
        return g * a.unsqueezed([-1]) if index else (g * b).sum([*range(b_rank - 2), -1])
    if index == 0:
        return s.unbroadcast(s.g @ b.swapped(-1, -2, b_rank), 0, core=2)
    if b_rank == 2:  # One product over all rows, and not a whole matrix for each of the batch.
        rows, g = (each.op("Flatten", axis=a_rank - 1) for each in (a, s.g))
        return rows.op("Gemm", g, transA=1)
    return s.unbroadcast(a.swapped(-1, -2, a_rank) @ s.g, 1, core=2)


@RULES.rule("Gemm")
def _gemm(s: Step, index: int) -> Term:
    if index == 2:
        return s.unbroadcast(s.g, 2) * float(s.attr("beta", 1.0))
    a, b, g = (s.x, s.attr("transA", 0)), (s.input(1), s.attr("transB", 0)), (s.g, 0)
    left, right = (_flipped(a), g) if index else (g, _flipped(b))
    if (a, b)[index][1]:
        left, right = _flipped(right), _flipped(left)
    alpha = s.attr("alpha", 1.0)
    return left[0].op("Gemm", right[0], transA=left[1], transB=right[1], alpha=alpha)


def _flipped(matrix: tuple[Term, int]) -> tuple[Term, int]:
    return matrix[0], int(not matrix[1])


@RULES.rule("Einsum")
def _einsum(s: Step, index: int) -> Term:
    """The same sum, with the output's gradient in the input's place."""
    subscripts, result = _subscripts(s)
    own = subscripts[index]
    if len(set(own)) < len(own):
        raise NoRule("of a diagonal")
    others = [at for at in range(len(subscripts)) if at != index]
    sources = ",".join([result, *(subscripts[at] for at in others)])
    shared = "".join(letter for letter in own if letter in sources)
    product = s.g.op("Einsum", *map(s.input, others), equation=f"{sources}->{shared}")
    summed_out = [axis for axis, letter in enumerate(own) if letter not in shared]
    if not summed_out:
        return product
    return product.unsqueezed(summed_out).op("Expand", s.shape(s.input(index)))


def _subscripts(s: Step) -> tuple[list[str], str]:
    """Of the inputs and of the output, with a letter for every axis."""
    equation: str = s.attr("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    if not arrow:
        right = "..." + "".join(sorted(c for c, n in Counter(left).items() if n == 1 and c != ","))
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)

    def spelled(subscript: str, term: Term) -> str:
        count = s.rank(term) - len(subscript.replace("...", ""))
        return subscript.replace("...", spare[:count][::-1])

    inputs = [spelled(each, s.input(at)) for at, each in enumerate(left.split(","))]
    sizes = {
        pair
        for at, each in enumerate(inputs)
        for pair in zip(each, s.fact(s.input(at).value).shape, strict=True)
    }
    if len(sizes) > len(dict(sizes)):
        raise NoRule("that broadcasts")
    return inputs, spelled(right, s.y)
