"""Products of matrices and tensors."""

from string import ascii_letters
from typing import NamedTuple

from lowtide.graph.onnx.operators import spelled_out
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Term
from lowtide.passes.gradient.step import Rule, Step, summed_at_run_time

RULES = RuleTable[Rule]()


@RULES.rule("MatMul")
def _matmul(s: Step, index: int) -> Term:
    a, b = s.x, s.input(1)
    if (b_rank := s.rank(b)) == 2:  # One product over all rows, whatever the rank of `a` is.
        rows, g = (each.op("Flatten", axis=-1) for each in (a, s.g))
        return rows.op("Gemm", g, transA=1) if index else s.g @ b.swapped(0, 1, 2)
    a_rank = s.rank(a)
    if b_rank == 1:
        g = s.g.unsqueezed([-1])
        return (g * a).sum(range(a_rank - 1)) if index else g * b
    if a_rank == 1:
        g = s.g.unsqueezed([-2])
        return g * a.unsqueezed([-1]) if index else (g * b).sum([*range(b_rank - 2), -1])
    if index == 0:
        return s.unbroadcast(s.g @ b.swapped(-1, -2, b_rank), 0, core=2)
    return s.unbroadcast(a.swapped(-1, -2, a_rank) @ s.g, 1, core=2)


class _Factor(NamedTuple):
    """An operand of a Gemm, which transposes it at no cost."""

    matrix: Term
    is_transposed: int

    @property
    def transposed(self) -> "_Factor":
        return _Factor(self.matrix, int(not self.is_transposed))


@RULES.rule("Gemm")
def _gemm(s: Step, index: int) -> Term:
    if index == 2:
        return s.unbroadcast(s.g, 2) * float(s.attr("beta", 1.0))
    a, b = _Factor(s.x, s.attr("transA", 0)), _Factor(s.input(1), s.attr("transB", 0))
    g = _Factor(s.g, 0)
    left, right = (a.transposed, g) if index else (g, b.transposed)
    if (b if index else a).is_transposed:
        left, right = right.transposed, left.transposed
    flags = {"transA": left.is_transposed, "transB": right.is_transposed}
    return left.matrix.op("Gemm", right.matrix, **flags, alpha=s.attr("alpha", 1.0))


@RULES.rule("Einsum")
def _einsum(s: Step, index: int) -> Term:
    """The same sum, with the output's gradient in the input's place."""
    inputs = list(map(s.input, range(len(s.node.inputs))))
    subscripts, result = spelled_out(s.attr("equation"), list(map(s.rank, inputs)))
    factors = list(zip(subscripts, inputs, strict=True))
    letters, operand = factors.pop(index)
    may_broadcast = not all(
        s.shapes.are_equal(operand.value, axis, other.value, at)
        for axis, letter in enumerate(letters)
        for others, other in factors
        for at in range(len(others))
        if others[at] == letter
    )
    own, identities = _without_diagonals(s, operand, letters, "".join(subscripts))
    sources, terms = zip((result, s.g), *factors, *identities, strict=True)
    shared = "".join(letter for letter in own if letter in "".join(sources))
    product = s.build.op("Einsum", *terms, equation=f"{','.join(sources)}->{shared}")
    product = product.unsqueezed([axis for axis, letter in enumerate(own) if letter not in shared])
    if may_broadcast:
        product = summed_at_run_time(product, operand.op("Shape"))
    return product.op("Expand", s.shape(operand)) if may_broadcast or shared != own else product


def _without_diagonals(
    s: Step, operand: Term, letters: str, taken: str
) -> tuple[str, list[tuple[str, Term]]]:
    """A letter's repetition becomes a new letter, which an identity matrix ties to the first."""
    spare = (letter for letter in ascii_letters if letter not in taken)
    own, identities = "", []
    for axis, letter in enumerate(letters):
        own += next(spare) if letter in own else letter
        if own[axis] != letter:
            identity = s.build.identity(s.size(operand, axis), operand.dtype)
            identities.append((letter + own[axis], identity))
    return own, identities
