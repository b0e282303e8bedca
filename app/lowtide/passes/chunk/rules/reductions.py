"""Operators that need some axes whole, and treat each index of the others alone.

Some can also be split along an axis that they reduce away, and so end a region. Each trip then
gives a partial result. A reduction's are stacked and reduced again. A scatter's result is carried
from trip to trip, each scattering its own rows into it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from lowtide.graph.onnx.traits import Trait
from lowtide.graph.rule_table import RuleTable
from lowtide.passes.chunk.rules.op import Link, Op, Rule, Split, broadcast, require
from lowtide.passes.chunk.sizes import Extent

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


@RULES.rule("LayerNormalization", "RMSNormalization")
def _layer_normalization(op: Op, axis: int) -> Split:
    require(axis < op.axis(-1))
    return Split(broadcast(op, axis, *op.positions))


@RULES.rule("InstanceNormalization")
def _instance_normalization(op: Op, axis: int) -> Split:
    require(axis < 2)
    return Split({0: Link(axis)} | ({1: Link(0), 2: Link(0)} if axis == 1 else {}))


def _may_cut_softmax(op: Op, axis: int) -> bool:
    """Before opset 13 it flattens every axis from `axis` on."""
    return axis != op.axis(-1) if op.opset >= 13 else axis < op.axis(1)


_MAY_CUT: dict[str, Callable[[Op, int], bool]] = {
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _may_cut_softmax),
    **dict.fromkeys(("LpNormalization", "TopK"), lambda op, axis: axis != op.axis(-1)),
    "CumSum": lambda op, axis: axis != op.data(1).item() % len(op.out),
    "GroupNormalization": lambda _, axis: axis == 0,
    "LRN": lambda _, axis: axis != 1,
    "MeanVarianceNormalization": lambda op, axis: axis not in (op.axes(1) or (0, 2, 3)),
    "Split": lambda op, axis: axis != op.axis(0),
}


@RULES.rule(*_MAY_CUT)
def _same_axis(op: Op, axis: int) -> Split:
    require(_MAY_CUT[op.node.op_type](op, axis))
    return Split({0: Link(axis)})


Combine = Literal["ReduceSum", "ReduceMax", "ReduceMin", "mean", "carry"]


@dataclass(frozen=True)
class Reduction:
    """A way to split: the length of the axis, the inputs that have it, and how trips combine."""

    extent: Extent
    split: Split
    combine: Combine


_COMBINES: dict[str, Combine] = {
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "ReduceMax",
    "ReduceL1": "ReduceSum",
    "ReduceMax": "ReduceMax",
    "ReduceMean": "mean",
    "ReduceMin": "ReduceMin",
    "ReduceSum": "ReduceSum",
    "ReduceSumSquare": "ReduceSum",
}


def _reduction(op: Op) -> Iterator[Reduction]:
    """Half precision would round each partial result, and an integer mean truncate it."""
    require(op.sizes[op.node.outputs[0]].dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE))
    for axis in reduced_axes(op):
        yield Reduction(op.shape()[axis], Split({0: Link(axis)}), _COMBINES[op.node.op_type])


def _scatter(op: Op) -> Iterator[Reduction]:
    """Trips run in order, so later rows still overwrite earlier ones."""
    elementwise = op.node.op_type == "ScatterElements"
    for axis in [op.axis(0)] if elementwise else range(len(op.shape(1)) - 1):
        yield Reduction(op.shape(2)[axis], Split({1: Link(axis), 2: Link(axis)}), "carry")


REDUCTION_RULES: dict[str, Callable[[Op], Iterator[Reduction]]] = {
    **dict.fromkeys(_COMBINES, _reduction),
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
}
