"""Drop values over the peak, and compute them again where they are needed.

Precondition: the given order is a valid schedule that runs each node once.
Postcondition: a valid schedule within `max_overhead`, in which only nodes that allow it run again.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import FrontierPoint, LowerBound
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, listed
from lowtide.passes.base import Applied, Constraints, Pass, Proposal
from lowtide.passes.program import (
    SKIP_CONNECTION,
    GraphProgram,
    Positions,
    dataflow_of,
    positions_of,
    schedule_at,
)
from lowtide.solvers.dataflow import ints_of
from lowtide.solvers.effort import Effort
from lowtide.solvers.recompute.problem import Problem
from lowtide.solvers.recompute.search import search

_BRIEF_MOVES = 100_000
_TIME_SHARE = 0.9
"""The rest is for packing."""


@dataclass(frozen=True)
class Rematerialization:
    schedule: Positions
    is_needed: bool = True
    """Not if the peak was within the budget before. The frontier is still worth having."""
    lower_bound: LowerBound | None = None
    frontier: tuple[FrontierPoint, ...] = ()


@dataclass(frozen=True)
class Recompute(Pass[GraphProgram, Rematerialization]):
    name = "recompute"
    parameters = Rematerialization

    is_brief: bool = False
    """A brief search gives no bound and no frontier."""

    def warm_up(self, program: GraphProgram) -> None:
        warm_up_recomputation()

    def propose(
        self, program: GraphProgram, constraints: Constraints
    ) -> Iterator[Proposal[Rematerialization]]:
        effort, budget_bytes = constraints.effort, constraints.budget_bytes
        effort = replace(effort, deadline=effort.deadline.within(_TIME_SHARE * effort.seconds_left))
        found = search_schedule(
            program.graph,
            program.schedule,
            budget_bytes=budget_bytes,
            max_overhead=constraints.max_overhead,
            effort=effort.brief(_BRIEF_MOVES) if self.is_brief else effort,
            frontier=not self.is_brief,
            reorder="order" in constraints.enabled,
        )
        is_needed = budget_bytes is None or program.peak_bytes > budget_bytes
        chosen = Rematerialization(positions_of(program.graph, found.schedule), is_needed)
        bounded = replace(chosen, lower_bound=found.lower_bound, frontier=tuple(found.frontier))
        yield Proposal(chosen if self.is_brief else bounded)

    def apply(self, program: GraphProgram, parameters: Rematerialization) -> Applied[GraphProgram]:
        schedule = schedule_at(program.graph, parameters.schedule)
        after = replace(
            program.scheduled(schedule),
            lower_bound=parameters.lower_bound,
            frontier=parameters.frontier,
        )
        if not parameters.is_needed:
            return Applied(after, "The peak is already within the budget.", is_idle=True)
        if schedule == program.schedule:
            nothing = "Found nothing to recompute that lowers the peak within the overhead allowed."
            return Applied(after, nothing)
        return Applied(
            after,
            f"Added {counted(len(schedule) - len(program.schedule), 'step')}, for "
            f"{after.overhead_over(program):.1%} more cost: the planned peak goes from "
            f"{format_bytes(program.peak_bytes)} to {format_bytes(after.peak_bytes)}.",
        )


@cache
def warm_up_recomputation() -> None:
    graph, effort = SKIP_CONNECTION, Effort(iterations=1)
    search_schedule(
        graph, listed(graph), budget_bytes=1, max_overhead=math.inf, effort=effort, frontier=True
    )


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
