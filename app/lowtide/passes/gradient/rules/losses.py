"""The losses of classification. Scores have their classes on axis 1."""

import onnx_ir as ir

from lowtide.graph.rule_table import RuleTable
from lowtide.passes.builder import Term
from lowtide.passes.gradient.step import Rule, Step, total

RULES = RuleTable[Rule]()


def label_weights(
    labels: Term, ignored: int | None, class_weights: Term | None, dtype: ir.DataType
) -> Term:
    """What each label counts for: 0 if it is ignored, and otherwise its class's weight or 1."""
    if ignored is None:
        counts = labels.op("Equal", labels)
    else:
        counts = labels.op("Equal", ignored).op("Not")
    weights = counts.cast(dtype)
    if class_weights is None:
        return weights
    return weights * class_weights.op("Gather", counts.pick(labels, 0))


@RULES.rule("NegativeLogLikelihoodLoss")
def _likelihood(s: Step, index: int) -> Term:
    if index:
        return _of_class_weights(s, s.x)
    return _is_label(s).pick(-_by_label(s, _weights(s)), 0)


@RULES.rule("SoftmaxCrossEntropyLoss")
def _cross_entropy(s: Step, index: int) -> Term | None:
    if index:
        return _of_class_weights(s, s.x.op("LogSoftmax", axis=1))
    chances, by_log = s.x.op("Softmax", axis=1), s.gradient(1)
    through_loss = (chances - _is_label(s).cast(s.x.dtype)) * _by_label(s, _weights(s))
    return total(through_loss, by_log and by_log - chances * by_log.sum([1], keep=True))


def _is_label(s: Step) -> Term:
    classes = s.build.counted(s.size(s.x, 1)).unsqueezed(range(1, s.rank(s.x) - 1))
    return s.input(1).cast(ir.DataType.INT64).unsqueezed([1]).op("Equal", classes)


def _is_mean(s: Step) -> bool:
    return bool(s.attr("reduction", "mean") == "mean")


def _weights(s: Step) -> Term:
    classes = s.input(2) if s.has(2) else None
    return label_weights(s.input(1), s.attr("ignore_index"), classes, s.x.dtype)


def _by_label(s: Step, factors: Term) -> Term:
    """The gradient of each label's weighted loss, times a factor for each."""
    g = s.g / _weights(s).sum(range(s.rank(s.x) - 1)) if _is_mean(s) else s.g
    return (factors * g).unsqueezed([1])


def _of_class_weights(s: Step, log_chances: Term) -> Term:
    """In a mean, a weight counts in the denominator too."""
    counts = label_weights(s.input(1), s.attr("ignore_index"), None, s.x.dtype)
    losses = -log_chances - s.y if _is_mean(s) else -log_chances
    shares = _is_label(s).pick(losses * _by_label(s, counts), 0)
    return shares.sum([0, *range(2, s.rank(s.x))])
