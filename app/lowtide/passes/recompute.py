"""Drop values over the peak, and compute them again where they are needed."""

import math

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule
from lowtide.passes.dataflow import dataflow_of, named, numbered
from lowtide.solvers.recompute.greedy import greedy
from lowtide.solvers.recompute.problem import Problem


def recompute(
    graph: CostGraph,
    schedule: Schedule,
    *,
    budget_bytes: int | None,
    max_overhead: float,
    deadline: float,
) -> Schedule:
    """Fit a valid schedule to the budget cheaply; with none, or one out of reach, go lowest.

    `max_overhead` may be infinite, and is the firmer limit. `deadline` is on time.monotonic()'s
    clock. The given schedule comes back unless its peak can be lowered.
    """
    once = math.fsum(node.cost for node in graph.nodes)
    problem = Problem(
        flow=dataflow_of(graph),
        start=numbered(graph, schedule),
        budget_bytes=budget_bytes or 0,
        # The margin keeps rounding from carrying the reported overhead past its limit.
        max_extra_cost=max(max_overhead - 1e-12, 0.0) * once if once else 0.0,
    )
    return named(graph, greedy(problem, deadline))
