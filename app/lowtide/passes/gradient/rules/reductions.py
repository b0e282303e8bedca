"""Sums, means and extremes along axes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Ints, Term
from lowtide.passes.gradient.step import Rule, Step, Unproven


@dataclass(frozen=True)
class _Reduced:
    """The output's gradient and the output, with the reduced axes kept at a size of 1."""

    g: Term
    y: Term
    sum: Callable[[Term], Term]
    """Along those axes, which it keeps."""
    count: Ints
    """How many elements become one."""


def _along_known_axes(s: Step) -> _Reduced:
    if s.node.op_type.startswith("Global"):
        axes = list(range(2, s.rank(s.x)))
    else:
        axes = s.axes(1) or list(range(0 if s.attr("noop_with_empty_axes") else s.rank(s.x)))
    dropped, count = [] if s.attr("keepdims", 1) else axes, s.build.joined(1)
    for axis in axes:
        count = count * s.size(s.x, axis)
    g, y = s.g.unsqueezed(dropped), s.y.unsqueezed(dropped)
    return _Reduced(g, y, lambda term: term.sum(axes, keep=True), count)


def _along_any_axes(s: Step) -> _Reduced:
    """Summing the input tells the shape that has the reduced axes kept."""
    axes: Ints | None = s.input(1) if s.has(1) else s.attr("axes")
    if s.node.op_type.startswith("Global"):
        axes = s.build.counted(s.x.op("Shape").op("Shape"))[2:]

    def summed(term: Term) -> Term:
        return term.op("ReduceSum", axes, noop_with_empty_axes=s.attr("noop_with_empty_axes", 0))

    count = s.build.ints("Div", s.elements(s.x), s.build.ints("Max", s.elements(s.y), 1))
    if axes is None or s.attr("keepdims", 1):  # The output broadcasts as it is.
        return _Reduced(s.g, s.y, summed, count)
    shape = summed(s.x).op("Shape")
    return _Reduced(s.g.shaped(shape), s.y.shaped(shape), summed, count)


def _spread(s: Step, g: Term) -> Term:
    return g.op("Expand", s.shape(s.x))


def _mean(s: Step, r: _Reduced) -> Term:
    wide = r.g.widened()
    return _spread(s, (wide / s.build.op("Squeeze", r.count).cast(wide.dtype)).cast(r.g.dtype))


def _extreme(s: Step, r: _Reduced) -> Term:
    """Elements that tie share the gradient."""
    wins = s.x.op("Equal", r.y).cast(r.g.dtype)
    return wins * (r.g / r.sum(wins))


_REDUCTIONS: Mapping[str, Callable[[Step, _Reduced], Term]] = {
    "GlobalAveragePool": _mean,
    "GlobalMaxPool": _extreme,
    "ReduceL1": lambda s, r: r.g * s.x.op("Sign"),
    "ReduceL2": lambda s, r: s.x * (r.y > 0).pick(r.g / r.y, 0),
    "ReduceLogSum": lambda s, r: _spread(s, r.g * (-r.y).op("Exp")),
    "ReduceLogSumExp": lambda s, r: r.g * (s.x - r.y).op("Exp"),
    "ReduceMax": _extreme,
    "ReduceMean": _mean,
    "ReduceMin": _extreme,
    "ReduceSum": lambda s, r: _spread(s, r.g),
    "ReduceSumSquare": lambda s, r: s.x * (r.g * 2),
}

RULES = RuleTable[Rule]()


@RULES.rule(*_REDUCTIONS)
def _reduction(s: Step, _: int) -> Term:
    try:
        reduced = _along_known_axes(s)
    except Unproven:
        reduced = _along_any_axes(s)
    return _REDUCTIONS[s.node.op_type](s, reduced)


@RULES.rule("Softmax")
def _softmax(s: Step, _: int) -> Term:
    return s.y * (s.g - (s.g * s.y).sum([s.attr("axis", -1)], keep=True))


@RULES.rule("LogSoftmax")
def _log_softmax(s: Step, _: int) -> Term:
    return s.g - s.y.op("Exp") * s.g.sum([s.attr("axis", -1)], keep=True)


@RULES.rule("CumSum")
def _running_sum(s: Step, _: int) -> Term:
    reverse = int(not s.attr("reverse", 0))
    return s.g.op("CumSum", s.input(1), exclusive=s.attr("exclusive", 0), reverse=reverse)
