"""The whole search: starts, rounds of annealing on every core, lower bounds and the frontier.

Each round runs one annealer for each worker from the best schedule so far, twice as long as the
round before. The search ends at the deadline, at a lower bound, or when rounds stop gaining.
"""

import math
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from lowtide.solvers.effort import Effort
from lowtide.solvers.jit import Ints
from lowtide.solvers.recompute.anneal import Round, anneal
from lowtide.solvers.recompute.bounds import Bounds
from lowtide.solvers.recompute.greedy import greedy
from lowtide.solvers.recompute.problem import Problem, Solution
from lowtide.solvers.recompute.slots import Graph, graph_of
from lowtide.solvers.recompute.starts import Starts
from lowtide.solvers.recompute.views import without_views
from lowtide.solvers.rng import seeded_rng

_HEATS = (0.03, 0.3, 0.1, 0.01)
_FIRST_SWEEPS = 100
"""The moves of a first round, for each step of the schedule."""
_LEAST_MOVES = 1000
_PATIENCE = 5
"""Rounds in a row that may gain nothing."""
_LEAST_GAIN = 1e-3

# Of the time that is left.
_BOUNDS_SHARE = 0.25
_GREEDY_SHARE = 0.1
_START_SHARE = 0.3
_FRONTIER_SHARE = 0.1
_FRONTIER_POINTS = 3, 10
_NODES_A_POINT = 5
"""A small graph has few distinct peaks to find."""


@dataclass(frozen=True)
class Answer:
    best: Solution
    least_peak_bytes: int
    """No schedule within the cost limit peaks lower."""
    least_extra_cost: float
    """No schedule that meets the budget or, failing that, this peak costs less."""
    frontier: list[tuple[int, float]]
    """Peaks and extra costs of schedules that were found, the highest peak first."""


def search(
    problem: Problem, orders: list[Ints], effort: Effort, *, frontier: bool, reorder: bool
) -> Answer:
    """The first order comes back unless another schedule ranks better.

    Annealing moves nodes, so without `reorder` the search ends with its starts.
    """
    given = problem.solution(orders[0])
    viewless = without_views(problem.flow)
    if not viewless.flow.size_bytes.any():
        return Answer(given, 0, 0.0, [])
    plain = replace(problem, flow=viewless.flow)
    starts = Starts(plain, [viewless.order_of(order) for order in orders])
    deadline = effort.share(_BOUNDS_SHARE).deadline.with_grace()
    bounds = Bounds(viewless.relaxed, starts.peak_nodes, deadline)
    least_bytes = bounds.peak_bytes(problem.max_extra_cost, deadline)
    aim_bytes = max(problem.budget_bytes, least_bytes)
    least_cost = bounds.extra_cost(aim_bytes, deadline)
    plain = replace(plain, budget_bytes=aim_bytes, least_extra_cost=least_cost)
    # Taking the views out may forbid reruns that a greedy pass over the whole graph can find.
    with_all_reruns = []
    if viewless.restricts:
        deadline = effort.share(_GREEDY_SHARE).deadline.with_grace()
        with_all_reruns.append(problem.solution(greedy(problem, orders[0], deadline)))

    with ThreadPoolExecutor(effort.cores) as pool:
        searcher = _Searcher(graph_of(viewless.flow), starts, pool, reorder)
        early = effort.share(_FRONTIER_SHARE)
        points = searcher.frontier(plain, bounds.floor_bytes, early) if frontier else []
        was_cut_short = frontier and early.seconds_left < _FRONTIER_SHARE * effort.seconds_left / 4
        best = searcher.solve(plain, points, effort)
        if was_cut_short and effort.seconds_left > 0:
            points += searcher.frontier(plain, bounds.floor_bytes, effort.share(0.5))
    rivals = [given, problem.solution(viewless.with_views(best.schedule)), *with_all_reruns]
    best = min(rivals, key=problem.rank)
    reached_bytes = max(best.peak_bytes, problem.budget_bytes)
    if best.extra_cost and reached_bytes != aim_bytes:
        least_cost = bounds.extra_cost(reached_bytes, effort.deadline.with_grace())
    front = _pareto([*rivals, *points]) if frontier else []
    return Answer(best, least_bytes, min(least_cost, best.extra_cost), front)


@dataclass(frozen=True)
class _Searcher:
    graph: Graph
    starts: Starts
    pool: Executor
    reorder: bool

    def solve(self, problem: Problem, known: list[Solution], effort: Effort) -> Solution:
        best = self.starts.best(problem, effort.share(_START_SHARE).deadline)
        best = min([best, *known], key=problem.rank)
        moves = _first_moves(best)
        moves_left = effort.iterations or math.inf
        number = idle = 0
        while idle < _PATIENCE and moves_left > 0 and effort.seconds_left > 0:
            effort.report(_described(problem, best))
            if problem.is_settled_by(best):
                break
            moves, started = int(min(moves, moves_left)), time.monotonic()
            found = self._round(problem, best, moves, number, effort)
            idle = 0 if _gains(problem, found, best) else idle + 1
            best, number, moves_left = found, number + 1, moves_left - moves
            affordable = moves * effort.seconds_left / (time.monotonic() - started)
            # A round that the deadline cuts short never cools, so the last one is made to fit.
            last = not effort.iterations and affordable < 5 * moves
            moves = max(int(0.95 * affordable), _LEAST_MOVES) if last else 2 * moves
        return best

    def frontier(self, problem: Problem, floor_bytes: int, effort: Effort) -> list[Solution]:
        """A short search at each of a ladder of budgets, whatever the limit on cost."""
        unlimited = Problem(problem.flow, 1 << 62, math.inf)
        points = [self.starts.best(unlimited, effort.deadline)]
        rungs = int(np.clip(len(points[0].schedule) // _NODES_A_POINT, *_FRONTIER_POINTS))
        budgets = np.geomspace(points[0].peak_bytes, max(floor_bytes, 1), rungs + 1)[1:]
        for done, budget_bytes in enumerate(budgets.astype(np.int64).tolist()):
            if effort.seconds_left <= 0:
                break
            step = replace(unlimited, budget_bytes=budget_bytes)
            part = effort.share(1 / (rungs - done))
            start = self.starts.best(step, part.share(0.6).deadline)
            start = min(start, points[-1], key=step.rank)
            moves = _first_moves(start)
            points.append(self._round(step, start, moves, done, part))
        return [*points, *self.starts.seen()]

    def _round(
        self, problem: Problem, start: Solution, moves: int, number: int, effort: Effort
    ) -> Solution:
        def run(worker: int) -> Solution:
            heat = _HEATS[(number * effort.workers + worker) % len(_HEATS)]
            plan, rng = Round(moves, heat, effort.deadline), seeded_rng(effort.seed, number, worker)
            return anneal(problem, self.graph, start, plan, rng)

        if not self.reorder or effort.seconds_left <= 0:
            return start
        return min(self.pool.map(run, range(effort.workers)), key=problem.rank)


def _first_moves(start: Solution) -> int:
    return max(_FIRST_SWEEPS * len(start.schedule), _LEAST_MOVES)


def _gains(problem: Problem, new: Solution, old: Solution) -> bool:
    missed = old.peak_bytes > problem.budget_bytes
    is_lower = new.peak_bytes < old.peak_bytes * (1 - _LEAST_GAIN)
    is_cheaper = new.extra_cost < old.extra_cost * (1 - _LEAST_GAIN)
    return is_cheaper or (missed and (is_lower or new.peak_bytes <= problem.budget_bytes))


def _described(problem: Problem, solution: Solution) -> str:
    overhead = solution.extra_cost / (float(problem.flow.cost.sum()) or 1)
    return f"The best so far peaks at {solution.peak_bytes:,} bytes, for {overhead:.2%} more cost."


def _pareto(solutions: list[Solution]) -> list[tuple[int, float]]:
    front: list[tuple[int, float]] = []
    for extra_cost, peak_bytes in sorted((each.extra_cost, each.peak_bytes) for each in solutions):
        if not front or peak_bytes < front[-1][0]:
            front.append((peak_bytes, extra_cost))
    return front
