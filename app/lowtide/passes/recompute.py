"""Drop values over the peak, and compute them again where they are needed.

Precondition: the given order is a valid schedule that runs each node once.
Postcondition: a valid schedule within `max_overhead`, in which only nodes that allow it run again.
"""

import math
from dataclasses import dataclass

from lowtide.contract.results import FrontierPoint, LowerBound
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, listed
from lowtide.passes.arrays import dataflow_of
from lowtide.passes.decisions import positions_of, schedule_at
from lowtide.solvers.dataflow import ints_of
from lowtide.solvers.deadline import Deadline
from lowtide.solvers.effort import Effort
from lowtide.solvers.recompute.problem import Problem
from lowtide.solvers.recompute.search import search

_BRIEF_MOVES = 100_000


@dataclass(frozen=True)
class Searched:
    schedule: Schedule
    lower_bound: LowerBound
    frontier: list[FrontierPoint]


def search_schedule(
    graph: CostGraph,
    order: Schedule,
    *,
    budget_bytes: int | None,
    max_overhead: float,
    effort: Effort,
    frontier: bool = False,
    reorder: bool = True,
) -> Searched:
    """Fit the graph to the budget cheaply; with none, or one out of reach, go lowest.

    `max_overhead` may be infinite, and is the firmer limit. `order` comes back unless it is beaten.
    """
    plain_cost = math.fsum(node.cost for node in graph.nodes)
    # The margin keeps rounding from carrying the reported overhead past its limit.
    max_extra_cost = max(max_overhead - 1e-12, 0.0) * plain_cost if plain_cost else 0.0
    problem = Problem(dataflow_of(graph), budget_bytes or 0, max_extra_cost)
    orders = [ints_of(positions_of(graph, each)) for each in dict.fromkeys([order, listed(graph)])]
    answer = search(problem, orders, effort, frontier=frontier, reorder=reorder)
    share = 1 / plain_cost if plain_cost else 0.0
    return Searched(
        schedule_at(graph, answer.best.schedule.tolist()),
        LowerBound(peak_bytes=answer.least_peak_bytes, overhead=answer.least_extra_cost * share),
        [FrontierPoint(peak_bytes=size, overhead=cost * share) for size, cost in answer.frontier],
    )


def recompute(
    graph: CostGraph,
    order: Schedule,
    *,
    budget_bytes: int | None,
    max_overhead: float,
    deadline: Deadline,
) -> Schedule:
    """The schedule alone, from a brief search on one core: for a pass that asks more than once."""
    effort = Effort(deadline, iterations=_BRIEF_MOVES)
    return search_schedule(
        graph, order, budget_bytes=budget_bytes, max_overhead=max_overhead, effort=effort
    ).schedule
