"""Compile the solvers ahead of the first job."""

import math
from functools import cache

import numpy as np

from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import listed
from lowtide.passes.order import best_order
from lowtide.passes.recompute import search_schedule
from lowtide.solvers.buffer_reuse import find_reuses
from lowtide.solvers.deadline import NEVER
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing import exact
from lowtide.solvers.packing.best_fit import best_fit
from lowtide.solvers.packing.constrained import portfolio as constrained_portfolio
from lowtide.solvers.packing.problem import Problem
from lowtide.solvers.packing.skyline import skyline

# `a` waits over the peak, so every part of recomputation runs.
_SKIP_CONNECTION = CostGraph(
    inputs=(),
    outputs=("d",),
    values={"a": Value(4), "b": Value(4), "c": Value(1), "d": Value(1)},
    nodes=tuple(
        Node(name, "op", tuple(inputs), (name,), cost=1.0)
        for name, inputs in {"a": "", "b": "a", "c": "b", "d": "ac"}.items()
    ),
)


def warm_up() -> None:
    """Compile every solver, or load it from the cache, so that no search pays for that."""
    warm_up_ordering()
    warm_up_recomputation()
    warm_up_packing(constrained=True)
    find_reuses(*np.ones((3, 1), dtype=np.int64))


@cache
def warm_up_ordering() -> None:
    best_order(_SKIP_CONNECTION)


@cache
def warm_up_recomputation() -> None:
    graph, order = _SKIP_CONNECTION, listed(_SKIP_CONNECTION)
    effort = Effort(iterations=1)
    search_schedule(
        graph, order, budget_bytes=1, max_overhead=math.inf, effort=effort, frontier=True
    )


@cache
def warm_up_packing(*, constrained: bool) -> None:
    first = np.zeros(1, dtype=np.int64)
    for packer in (skyline, best_fit):
        packer(Problem(lower=first, upper=first + 1, size=first + 1), first, 2, NEVER)
    exact.warm_up()
    if constrained:
        constrained_portfolio.warm_up()
