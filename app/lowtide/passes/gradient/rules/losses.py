"""The losses of classification. Scores have their classes on axis 1."""

import onnx_ir as ir

from lowtide.graph.onnx.rule_table import RuleTable
from lowtide.passes.gradient.step import NoRule, Rule, Step
from lowtide.passes.terms import Term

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
    return _is_label(s).pick(-_by_label(s, index), 0)


@RULES.rule("SoftmaxCrossEntropyLoss")
def _cross_entropy(s: Step, index: int) -> Term:
    return (s.x.op("Softmax", axis=1) - _is_label(s).cast(s.x.dtype)) * _by_label(s, index)


def _is_label(s: Step) -> Term:
    classes = s.writer.counted(s.size(s.x, 1)).unsqueezed(range(1, s.rank(s.x) - 1))
    return s.input(1).cast(ir.DataType.INT64).unsqueezed([1]).op("Equal", classes)


def _by_label(s: Step, index: int) -> Term:
    """The gradient of each label's unweighted loss."""
    if index:
        raise NoRule("with respect to its class weights")
    labels, classes = s.input(1), s.input(2) if s.has(2) else None
    weights = label_weights(labels, s.attr("ignore_index"), classes, s.x.dtype)
    is_mean = s.attr("reduction", "mean") == "mean"
    g = s.g / weights.sum(range(s.rank(labels))) if is_mean else s.g
    return (weights * g).unsqueezed([1])
