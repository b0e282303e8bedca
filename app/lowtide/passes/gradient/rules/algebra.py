"""Products of matrices and tensors."""

from itertools import chain
from typing import NamedTuple

from lowtide.graph.onnx.einsum import spelled_out
from lowtide.graph.onnx.rule_table import RuleTable
from lowtide.passes.gradient.step import NoRule, Rule, Step
from lowtide.passes.terms import Term

RULES = RuleTable[Rule]()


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
    shapes = [s.fact(s.input(at).value).shape for at in range(len(s.node.inputs))]
    inputs, result = spelled_out(s.attr("equation"), list(map(len, shapes)))
    lengths = set(zip("".join(inputs), chain(*shapes), strict=True))
    if len(lengths) > len(dict(lengths)):
        raise NoRule("that broadcasts")
    return inputs, result
