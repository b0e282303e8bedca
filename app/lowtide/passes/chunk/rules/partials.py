"""Operators that can be split along an axis that they reduce away, and so end a region.

Each trip gives a partial result. A reduction's are stacked and reduced again. A scatter's result is
carried from trip to trip, each scattering its own rows into it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.rules.reductions import reduced_axes
from lowtide.passes.chunk.rules.split import Link, Split
from lowtide.passes.chunk.sizes import Extent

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
