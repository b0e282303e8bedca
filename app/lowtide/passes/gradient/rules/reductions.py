"""Sums, means and extremes along axes."""

from collections.abc import Callable, Mapping

from lowtide.graph.onnx.rule_table import RuleTable
from lowtide.passes.gradient.step import Rule, Step
from lowtide.passes.terms import Term


def _spread(s: Step, g: Term) -> Term:
    return g.op("Expand", s.shape(s.x))


def _mean(s: Step, g: Term, _: Term, axes: list[int]) -> Term:
    wide = g.widened()
    share = wide / s.writer.op("Squeeze", s.elements(axes)).cast(wide.dtype)
    return _spread(s, share.cast(g.dtype))


def _extreme(s: Step, g: Term, y: Term, axes: list[int]) -> Term:
    """Elements that tie share the gradient."""
    wins = s.x.op("Equal", y).cast(g.dtype)
    return wins * (g / wins.sum(axes, keep=True))


_Reduction = Callable[[Step, Term, Term, list[int]], Term]
"""It gets the output's gradient and the output, both with the reduced axes kept, and those axes."""

_REDUCTIONS: Mapping[str, _Reduction] = {
    "GlobalAveragePool": _mean,
    "GlobalMaxPool": _extreme,
    "ReduceL1": lambda s, g, _y, _axes: g * s.x.op("Sign"),
    "ReduceL2": lambda s, g, y, _axes: s.x * (y > 0).pick(g / y, 0),
    "ReduceLogSum": lambda s, g, y, _axes: _spread(s, g * (-y).op("Exp")),
    "ReduceLogSumExp": lambda s, g, y, _axes: g * (s.x - y).op("Exp"),
    "ReduceMax": _extreme,
    "ReduceMean": _mean,
    "ReduceMin": _extreme,
    "ReduceSum": lambda s, g, _y, _axes: _spread(s, g),
    "ReduceSumSquare": lambda s, g, _y, _axes: s.x * (g * 2),
}


def _reduced_axes(s: Step) -> list[int]:
    if s.node.op_type.startswith("Global"):
        return list(range(2, s.rank(s.x)))
    return s.axes(1) or list(range(0 if s.attr("noop_with_empty_axes") else s.rank(s.x)))


def _with_axes_kept(reduction: _Reduction) -> Rule:
    def rule(s: Step, _: int) -> Term:
        axes = _reduced_axes(s)
        dropped = [] if s.attr("keepdims", 1) else axes
        return reduction(s, s.g.unsqueezed(dropped), s.y.unsqueezed(dropped), axes)

    return rule


RULES = RuleTable[Rule]({op_type: _with_axes_kept(each) for op_type, each in _REDUCTIONS.items()})


@RULES.rule("Softmax")
def _softmax(s: Step, _: int) -> Term:
    return s.y * (s.g - (s.g * s.y).sum([s.axis(-1)], keep=True))


@RULES.rule("LogSoftmax")
def _log_softmax(s: Step, _: int) -> Term:
    return s.g - s.y.op("Exp") * s.g.sum([s.axis(-1)], keep=True)


@RULES.rule("CumSum")
def _running_sum(s: Step, _: int) -> Term:
    reverse = int(not s.attr("reverse", 0))
    return s.g.op("CumSum", s.input(1), exclusive=s.attr("exclusive", 0), reverse=reverse)
