"""The recomputation problem, and how its solutions are ranked."""

from dataclasses import dataclass

import numpy as np

from lowtide.solvers.dataflow import Dataflow, peak_bytes
from lowtide.solvers.jit import Ints

_CLOSE_ENOUGH = 1e-4
"""A solution whose extra cost is within this share of the lower bound ends the search."""


@dataclass(frozen=True, eq=False)
class Solution:
    schedule: Ints
    peak_bytes: int
    extra_cost: float


@dataclass(frozen=True)
class Problem:
    """Bring the peak down to `budget_bytes` at the least extra cost.

    `max_extra_cost` is the firmer limit. A budget of 0 asks for the lowest peak within it.
    """

    flow: Dataflow
    budget_bytes: int
    max_extra_cost: float
    least_extra_cost: float = 0.0
    """A lower bound, at the budget."""

    def extra_cost(self, schedule: Ints) -> float:
        runs = np.bincount(schedule, minlength=len(self.flow.cost))
        return float(((runs - 1) * self.flow.cost).sum())

    def solution(self, schedule: Ints) -> Solution:
        return Solution(schedule, peak_bytes(self.flow, schedule), self.extra_cost(schedule))

    def rank(self, solution: Solution) -> tuple[bool, int, float]:
        """Lower is better."""
        too_costly = solution.extra_cost > self.max_extra_cost
        return too_costly, max(solution.peak_bytes, self.budget_bytes), solution.extra_cost

    def is_settled_by(self, solution: Solution) -> bool:
        cheapest = solution.extra_cost <= self.least_extra_cost * (1 + _CLOSE_ENOUGH)
        return cheapest and self.rank(solution)[:2] == (False, self.budget_bytes)
