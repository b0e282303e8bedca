"""Schedules to start annealing from: minimum cuts across each order's peak, finished greedily.

Cuts are kept by price, so a further budget costs only a bisection and a few greedy passes.
"""

import math
from collections.abc import Iterator

import numpy as np

from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Ints
from lowtide.solvers.recompute.cuts import PeakCut
from lowtide.solvers.recompute.greedy import greedy
from lowtide.solvers.recompute.problem import Problem, Solution

_PRICES_PER_DECADE = 2
_BISECTIONS = 12
_FINISHED_CUTS = 3


class Starts:
    def __init__(self, problem: Problem, orders: list[Ints]) -> None:
        """The first order wins ties."""
        self._problem = problem
        self._orders = [problem.solution(order) for order in orders]
        self._cuts = [PeakCut(problem.flow, order) for order in orders]
        self._ladders: dict[PeakCut, dict[float, Solution]] = {cut: {} for cut in self._cuts}

    @property
    def peak_nodes(self) -> list[int]:
        return [cut.moment.node for cut in self._cuts]

    def seen(self) -> list[Solution]:
        """The orders, and every cut so far."""
        return [*self._orders, *(s for ladder in self._ladders.values() for s in ladder.values())]

    def best(self, problem: Problem, deadline: Deadline) -> Solution:
        found = list(self._orders)
        if not any(map(problem.is_settled_by, found)):
            for cut in self._cuts:
                found += self._cuts_near(cut, problem, deadline)
        best = min(found, key=problem.rank)
        if problem.is_settled_by(best):
            return best
        affordable = (each for each in found if each.extra_cost <= problem.max_extra_cost)
        unfinished = [each for each in affordable if each.peak_bytes > problem.budget_bytes]
        for start in self._spread(unfinished, best):
            if deadline.has_passed:
                break
            finished = problem.solution(greedy(problem, start.schedule, deadline))
            best = min(best, finished, key=problem.rank)
        return best

    def _cuts_near(self, cut: PeakCut, problem: Problem, deadline: Deadline) -> list[Solution]:
        """Cuts at rising prices, bisected where they cross the budget or the cost limit."""
        ladder = self._ladders[cut]

        def is_past(price: float) -> bool:
            if price not in ladder:
                if (schedule := cut.schedule(price, deadline)) is None:
                    return False
                ladder[price] = self._problem.solution(schedule)
            found = ladder[price]
            too_costly = found.extra_cost > problem.max_extra_cost
            return too_costly or found.peak_bytes <= problem.budget_bytes

        low, highest = cut.moment.prices
        rungs = math.ceil(_PRICES_PER_DECADE * math.log10(highest / low)) + 1
        for high in np.geomspace(low, highest, rungs).tolist():
            if deadline.has_passed:
                break
            if is_past(high):
                for _ in range(_BISECTIONS):
                    middle = math.sqrt(low * high)
                    low, high = (low, middle) if is_past(middle) else (middle, high)
                break
            low = high
        return list(ladder.values())

    def _spread(self, unfinished: list[Solution], best: Solution) -> Iterator[Solution]:
        """The starts to finish greedily: the lowest, then ever cheaper ones, then a plain order."""
        ceiling = math.nextafter(best.extra_cost, math.inf)
        for _ in range(_FINISHED_CUTS):
            cheaper = (each for each in unfinished if 0 < each.extra_cost < ceiling)
            if lowest := min(cheaper, key=lambda each: each.peak_bytes, default=None):
                yield lowest
                ceiling = lowest.extra_cost / 2
        yield min(self._orders, key=lambda each: each.peak_bytes)
