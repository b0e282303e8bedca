"""Operators that need some axes whole, and treat each index of the others alone."""

from lowtide.graph.onnx.operators import RuleTable
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.rules.split import Link, Rule, Split, broadcast

RULES = RuleTable[Rule]()


def reduced_axes(op: Op) -> list[int]:
    rank = len(op.shape())
    if op.node.op_type.startswith("Global"):
        return list(range(2, rank))
    if op.node.op_type.startswith("Arg"):
        return [op.axis(0)]
    return op.axes(1) or ([] if op.attr("noop_with_empty_axes", 0) else list(range(rank)))


@RULES.rule(*Trait.REDUCTION.op_types, "ArgMax", "ArgMin")
@RULES.rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _reduce(op: Op, axis: int) -> Split:
    reduced = reduced_axes(op)
    kept = [own for own in range(len(op.shape())) if own not in reduced or op.attr("keepdims", 1)]
    require(kept[axis] not in reduced)
    return Split({0: Link(kept[axis])})


@RULES.rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(op: Op, axis: int) -> Split:
    """Before opset 13 it flattens every axis from `axis` on."""
    require(axis != op.axis(-1) if op.opset >= 13 else axis < op.axis(1))
    return Split({0: Link(axis)})


@RULES.rule("LayerNormalization", "RMSNormalization")
def _layer_normalization(op: Op, axis: int) -> Split:
    require(axis < op.axis(-1))
    return Split(broadcast(op, axis, *op.positions))


@RULES.rule("InstanceNormalization")
def _instance_normalization(op: Op, axis: int) -> Split:
    require(axis < 2)
    return Split({0: Link(axis)} | ({1: Link(0), 2: Link(0)} if axis == 1 else {}))


@RULES.rule("GroupNormalization")
def _group_normalization(op: Op, axis: int) -> Split:
    require(axis == 0)
    return Split({0: Link(0)})


@RULES.rule("LRN")
def _local_response_normalization(op: Op, axis: int) -> Split:
    require(axis != 1)
    return Split({0: Link(axis)})


@RULES.rule("MeanVarianceNormalization")
def _mean_variance_normalization(op: Op, axis: int) -> Split:
    require(axis not in (op.axes(1) or (0, 2, 3)))
    return Split({0: Link(axis)})


@RULES.rule("LpNormalization", "TopK")
def _along_one_axis(op: Op, axis: int) -> Split:
    require(axis != op.axis(-1))
    return Split({0: Link(axis)})


@RULES.rule("CumSum")
def _cumulative_sum(op: Op, axis: int) -> Split:
    require(axis != op.data(1).item() % len(op.out))
    return Split({0: Link(axis)})
