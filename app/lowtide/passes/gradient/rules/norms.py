"""Normalisations. Their statistics are computed again, so that only the input is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Ints, Term
from lowtide.passes.gradient.step import Rule, Step, total

RULES = RuleTable[Rule]()
_EPSILON = 1e-5
_SCALE, _BIAS, _MEAN, _VARIANCE = 1, 2, 3, 4


@dataclass(frozen=True)
class _Standardized:
    """A tensor, less its mean if it is centred, divided by its deviation along some axes."""

    result: Term
    deviation: Term
    axes: Sequence[int]
    centred: bool

    def back(self, gradient: Term) -> Term:
        g = gradient.cast(self.result.dtype)
        direct = g - g.mean(self.axes) if self.centred else g
        through_deviation = self.result * (g * self.result).mean(self.axes)
        return ((direct - through_deviation) / self.deviation).cast(gradient.dtype)


def _standardized(s: Step, x: Term, axes: Sequence[int], *, centred: bool = True) -> _Standardized:
    x = x.widened()
    if centred:
        x -= x.mean(axes)
    deviation = ((x * x).mean(axes) + s.attr("epsilon", _EPSILON)).op("Sqrt")
    return _Standardized(x / deviation, deviation, axes, centred)


def _by_channel(s: Step, index: int) -> Term:
    return s.input(index).cast(s.x.dtype).unsqueezed(range(1, s.rank(s.x) - 1))


def _all_but_channels(s: Step) -> list[int]:
    return [0, *range(2, s.rank(s.x))]


def _for_channels(s: Step, gradient: Term, index: int) -> Term:
    """An input of rank 1 has one channel."""
    return gradient.sum(_all_but_channels(s)).cast(s.input(index).dtype).reshaped(-1)


@RULES.rule("LayerNormalization", "RMSNormalization")
def _layer(s: Step, index: int) -> Term | None:
    if index == _BIAS:
        return s.unbroadcast(s.g, index)
    centred = s.node.op_type == "LayerNormalization"
    first = s.attr("axis", -1)
    norm = _standardized(s, s.x, range(first, 0 if first < 0 else s.rank(s.x)), centred=centred)
    if index == _SCALE:
        return s.unbroadcast(s.g * norm.result.cast(s.g.dtype), index)
    gradient = norm.back(s.g * s.input(_SCALE)).cast(s.x.dtype)
    return total(gradient, _through_statistics(s, norm))


def _through_statistics(s: Step, norm: _Standardized) -> Term | None:
    """The optional outputs are the mean and the deviation's reciprocal."""
    by_mean, by_reciprocal = (g and g.cast(norm.result.dtype) for g in map(s.gradient, (1, 2)))
    variance = norm.deviation * norm.deviation
    if (sums := total(by_mean, by_reciprocal and -by_reciprocal / variance * norm.result)) is None:
        return None
    count = s.build.op("Squeeze", s.elements(s.x, slice(norm.axes[0], None)))
    return (sums / count.cast(sums.dtype)).cast(s.x.dtype)


def _over(s: Step, index: int, axes: Sequence[int]) -> Term:
    norm = _standardized(s, s.x, axes)
    if index == 0:
        return norm.back(s.g * _by_channel(s, _SCALE))
    return _for_channels(s, s.g if index == _BIAS else s.g * norm.result.cast(s.g.dtype), index)


@RULES.rule("InstanceNormalization")
def _instance(s: Step, index: int) -> Term:
    return _over(s, index, range(2, s.rank(s.x)))


@RULES.rule("GroupNormalization")
def _group(s: Step, index: int) -> Term:
    """The scale and the bias have an entry for each channel, and before opset 21 for each group."""
    batch, groups = s.size(s.x, 0), s.attr("num_groups")

    def divided(term: Term, parts: Ints) -> Term:
        each = s.build.ints("Div", s.elements(s.x, slice(1, None)), parts)
        return term.shaped(batch, parts, each)

    by_group, entries = s.build.joined(groups), s.size(s.input(_SCALE), 0)
    norm, g = _standardized(s, divided(s.x, by_group), [2]), divided(s.g, entries)
    if index == 0:
        scaled = g * s.input(_SCALE).unsqueezed([1])
        return norm.back(divided(scaled, by_group)).shaped(s.shape(s.x))
    return (g if index == _BIAS else g * divided(norm.result, entries).cast(g.dtype)).sum([0, 2])


@RULES.rule("BatchNormalization")
def _batch(s: Step, index: int) -> Term | None:
    if s.attr("training_mode", 0):
        return _over(s, index, _all_but_channels(s)) if index < _MEAN else None
    variance = _by_channel(s, _VARIANCE) + s.attr("epsilon", _EPSILON)
    slope = _by_channel(s, _SCALE) / variance.op("Sqrt")
    centred = s.x - _by_channel(s, _MEAN)
    by_input = (
        slope,
        centred / variance.op("Sqrt"),
        1,
        -slope,
        centred * (slope / variance * -0.5),
    )
    gradient = s.g * by_input[index]
    return _for_channels(s, gradient, index) if index else gradient
