"""Simulated annealing over order and recomputation together.

The energy is the extra cost, plus a weight times the bytes above the budget summed over all slots.
Unlike the peak alone, that sum rewards lowering each of many equal peaks. The weight follows the
search: it rises while the budget is missed and falls while it is met, so the search stays on the
border, where the cheapest schedules are. A move's cost hardly grows with the graph.
"""

import math
from dataclasses import dataclass

import numpy as np

from lowtide.solvers.dataflow import NONE
from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Floats, Ints, compiled, inner
from lowtide.solvers.recompute.moves import propose
from lowtide.solvers.recompute.problem import Problem, Solution
from lowtide.solvers.recompute.slots import (
    EDITS,
    SPACING,
    Graph,
    Move,
    Slots,
    added_excess,
    blank_move,
    blank_slots,
    commit,
    excess_change,
    find_peak,
    lay_out,
    undo,
)
from lowtide.solvers.rng import Rng, uniform

_SPARE_RUNS = 4
"""How much more often than in the start any node may come to run."""
_SWEEPS_PER_EPOCH = 8
_LEAST_EPOCH = 2000
_LEAST_EPOCHS = 40
_WEIGHT_STEP = 1.15
_COOLING = 0.05
"""The last temperature of a round, as a share of its first."""
_AIM_LOWER = 0.004
"""With no budget in reach, the share below the best peak so far to aim for."""

_MOVES_PER_PEAK = 256
"""How often the peak is located again."""
_BATCH_STEPS = 1 << 16
"""A move can take time in proportion to the schedule, so a long one gets shorter batches."""

# The entries of the array `epoch`, which carries its state from batch to batch.
_BUDGET, _TEMPERATURE, _WEIGHT, _EXTRA_COST, _BEST_COST, _FITTED, _EXCESS = range(7)


@dataclass(frozen=True)
class Round:
    moves: int
    heat: float
    """The first temperature, as a share of what a typical recomputation costs."""
    deadline: Deadline


def anneal(problem: Problem, graph: Graph, start: Solution, plan: Round, rng: Rng) -> Solution:
    """The best schedule seen. An epoch keeps one temperature, and spaces the slots afresh."""
    best, schedule = start, start.schedule
    most_runs = int(np.bincount(schedule).max()) + _SPARE_RUNS
    move = blank_move(graph, most_runs)
    epoch_moves = max(_SWEEPS_PER_EPOCH * len(schedule), _LEAST_EPOCH)
    epochs = max(plan.moves // epoch_moves, _LEAST_EPOCHS)
    batch = _MOVES_PER_PEAK * (1 + _BATCH_STEPS // len(schedule))
    temperature = plan.heat * _typical_cost(graph, start)
    weight = _typical_cost(graph, start) / (_typical_bytes(graph) * SPACING * 4)
    for _ in range(epochs):
        if plan.deadline.has_passed or problem.is_settled_by(best):
            break
        fits = best.peak_bytes <= problem.budget_bytes
        aim_bytes = max(problem.budget_bytes, math.ceil(best.peak_bytes * (1 - _AIM_LOWER)) - 1)
        slots = blank_slots(graph, len(schedule), most_runs)
        to_beat = best.extra_cost if fits else math.nextafter(problem.max_extra_cost, math.inf)
        epoch = np.array(
            [aim_bytes, temperature, weight, problem.extra_cost(schedule), to_beat, 0, 0]
        )
        record = np.full_like(slots.node_at, NONE)
        _start_epoch(graph, slots, schedule, epoch)
        for moves_left in range(plan.moves // epochs + 1, 0, -batch):
            if plan.deadline.has_passed:
                break
            _try_moves(graph, slots, move, min(moves_left, batch), rng, epoch, record)
        schedule = slots.node_at[slots.node_at != NONE]
        if (record != NONE).any():
            best = min(best, problem.solution(record[record != NONE]), key=problem.rank)
        elif not fits:
            best = min(best, problem.solution(schedule), key=problem.rank)
        step = _WEIGHT_STEP ** max(1, 200 / epochs)
        weight *= 1 / step if epoch[_FITTED] else step
        weight = min(max(weight, 1e-100), 1e100)
        temperature *= _COOLING ** (1 / epochs)
    return best


def _typical_cost(graph: Graph, solution: Solution) -> float:
    """The cost-weighted mean cost of the reruns or, with none yet, the median cost of a node."""
    reruns = (np.bincount(solution.schedule) - 1) * graph.cost
    if (total := float(reruns.sum())) > 0:
        return min(float(reruns @ graph.cost) / total, total / 4)
    return float(np.median(graph.cost[graph.cost > 0])) if graph.cost.any() else 1.0


def _typical_bytes(graph: Graph) -> float:
    sizes = graph.size_bytes.astype(np.float64)
    return float(sizes @ sizes / sizes.sum())


@compiled
def _start_epoch(graph: Graph, slots: Slots, schedule: Ints, epoch: Floats) -> None:
    lay_out(graph, slots, schedule)
    stop, budget_bytes = len(slots.node_at), int(epoch[_BUDGET])
    epoch[_EXCESS] = -added_excess(slots.profile, 0, stop, -(1 << 56), budget_bytes)


@compiled
def _try_moves(
    graph: Graph, slots: Slots, move: Move, moves: int, rng: Rng, epoch: Floats, record: Ints
) -> None:
    """`record` gets the slots of the cheapest schedule that fits and beats the epoch's best."""
    budget_bytes, weight = int(epoch[_BUDGET]), epoch[_WEIGHT]
    cost, excess, peak_slot = epoch[_EXTRA_COST], epoch[_EXCESS], 0
    for number in range(moves):
        if number % _MOVES_PER_PEAK == 0:
            peak_slot = find_peak(slots.profile)
        accepted = propose(graph, slots, move, rng, peak_slot)
        if accepted:
            added_cost = _added_cost(graph, move)
            allowed = -epoch[_TEMPERATURE] * math.log(1 - uniform(rng)) - added_cost
            accepted = allowed + weight * excess >= 0
        if accepted:
            more_excess = excess_change(graph, slots, move, budget_bytes)
            accepted = weight * more_excess <= allowed
        if not accepted:
            undo(slots, move)
            continue
        commit(graph, slots, move)
        cost, excess = cost + added_cost, excess + more_excess
        if excess < 0.5:
            epoch[_FITTED] = 1
            if cost < epoch[_BEST_COST]:
                epoch[_BEST_COST] = cost * (1 - 1e-9)
                for slot in range(len(record)):
                    record[slot] = slots.node_at[slot]
    epoch[_EXTRA_COST], epoch[_EXCESS] = cost, excess


@inner
def _added_cost(graph: Graph, move: Move) -> float:
    total = 0.0
    for edit in range(move.used[EDITS]):
        cost = graph.cost[move.edits[edit, 0]]
        total += cost if move.edits[edit, 1] >= 0 else -cost
    return total
