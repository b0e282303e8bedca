"""Greedy recomputation: at the peak, apply the candidate that frees most per unit of cost.

A candidate's gain is only an estimate, so each is replayed, and kept only if the peak or the number
of steps at the peak falls. The schedule in hand is thus always valid and the best so far. When the
peak fits or will not move, reruns that turned out to be needless are undone, the costliest first.
A move costs one replay, O(E).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowtide.solvers.dataflow import Dataflow, Trace, trace
from lowtide.solvers.deadline import Deadline
from lowtide.solvers.jit import Flags, Ints, compiled
from lowtide.solvers.recompute.problem import Problem
from lowtide.solvers.recompute.remat_candidates import (
    Peak,
    best_candidate,
    candidate_scores,
    idle_storages,
    peak_of,
)

# Ranking costs many replays, so one ranking serves every candidate within this share of the best.
_NEARLY_AS_GOOD = 0.7


@dataclass(frozen=True)
class _State:
    problem: Problem
    schedule: Ints
    trace: Trace

    @cached_property
    def height(self) -> tuple[int, int]:
        """The peak, and how many steps reach it."""
        peak_bytes = int(self.trace.live_bytes.max())
        return peak_bytes, int(np.count_nonzero(self.trace.live_bytes == peak_bytes))

    @property
    def peak_bytes(self) -> int:
        return self.height[0]

    @cached_property
    def runs(self) -> Ints:
        return np.bincount(self.schedule)

    @cached_property
    def spare_cost(self) -> float:
        return self.problem.max_extra_cost - float(((self.runs - 1) * self.problem.flow.cost).sum())

    @cached_property
    def peak(self) -> Peak:
        return peak_of(self.problem.flow, self.trace, self.problem.budget_bytes, self.spare_cost)

    @cached_property
    def idle(self) -> Ints:
        return idle_storages(self.problem.flow, self.trace, self.peak)


def greedy(problem: Problem, start: Ints, deadline: Deadline) -> Ints:
    """The best schedule found by `deadline`."""
    if not len(start):
        return start
    best = _State(problem, start, trace(problem.flow, start))
    # Undoing reruns frees cost to spend, so descending again may go lower.
    while best.peak_bytes > problem.budget_bytes:
        lower = _descend(best, deadline)
        if lower.peak_bytes == best.peak_bytes:
            break
        best = _undo_needless(lower, deadline)
    return best.schedule


def _descend(state: _State, deadline: Deadline) -> _State:
    flow, budget_bytes = state.problem.flow, state.problem.budget_bytes
    failed = np.zeros(len(flow.maker), dtype=np.bool_)
    moved = False
    while state.peak_bytes > budget_bytes and not deadline.has_passed:
        values, least_score = _shortlist(state, failed)
        if not values:
            if not moved:
                break
            failed[:] = moved = False
        for value in values:
            if state.peak_bytes <= budget_bytes or deadline.has_passed:
                break
            if (trial := _with_candidate(state, value, least_score)) is None:
                continue
            if trial.height < state.height and trial.spare_cost >= 0:
                state, moved = trial, True
            else:
                failed[value] = True
    return state


def _shortlist(state: _State, failed: Flags) -> tuple[list[int], float]:
    """The values most worth dropping, best first, and the score that they all reach."""
    storages = state.idle[~failed[state.trace.value[state.idle]]]
    scores = candidate_scores(state.problem.flow, state.trace, state.peak, storages)
    least_score = float(scores.max(initial=0)) * _NEARLY_AS_GOOD
    best_first = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > least_score)]
    return state.trace.value[storages[best_first]].tolist(), least_score


def _with_candidate(state: _State, value: int, least_score: float) -> _State | None:
    """None if earlier moves have taken the value off the peak, or spoilt its candidate."""
    for storage in state.idle[state.trace.value[state.idle] == value].tolist():
        score, nodes = best_candidate(state.problem.flow, state.trace, state.peak, storage)
        if score > least_score:
            schedule = np.insert(state.schedule, state.peak.next_use[storage], nodes)
            return _pruned(state.problem, schedule)
    return None


def _undo_needless(state: _State, deadline: Deadline) -> _State:
    allowed_bytes = max(state.peak_bytes, state.problem.budget_bytes)
    rerun = np.flatnonzero(state.runs > 1)
    cost = state.problem.flow.cost
    for node in rerun[np.argsort(-cost[rerun], kind="stable")]:
        nth = state.runs[node] - 1
        while cost[node] and nth > 0 and not deadline.has_passed:
            step = np.flatnonzero(state.schedule == node)[nth]
            trial = _pruned(state.problem, np.delete(state.schedule, step))
            if trial.peak_bytes <= allowed_bytes:
                state = trial
            nth = min(nth, state.runs[node]) - 1
    return state


def _pruned(problem: Problem, schedule: Ints) -> _State:
    """The schedule without the runs whose results nobody reads, replayed."""
    flow = problem.flow
    # Only the first run of a node counts for those that follow it, so that one never goes.
    removable = np.ones(len(schedule), dtype=np.bool_)
    if len(flow.after):
        removable[np.unique(schedule, return_index=True)[1][flow.after]] = False
    awaited = np.zeros(len(flow.maker), dtype=np.bool_)
    awaited[flow.outputs] = True
    _narrow_to_unread(flow, schedule, np.bincount(schedule), awaited, removable)
    schedule = schedule[~removable]
    return _State(problem, schedule, trace(flow, schedule))


@compiled
def _narrow_to_unread(
    flow: Dataflow, schedule: Ints, runs: Ints, awaited: Flags, removable: Flags
) -> None:
    """Backward liveness: `awaited` holds the values that a later step reads. One run stays."""
    for step in range(len(schedule) - 1, -1, -1):
        node = schedule[step]
        unread = removable[step] and runs[node] > 1
        for value in range(flow.write_start[node], flow.write_start[node + 1]):
            unread = unread and not awaited[value]
            awaited[value] = False
        removable[step] = unread
        if unread:
            runs[node] -= 1
        else:
            for read in range(flow.read_start[node], flow.read_start[node + 1]):
                awaited[flow.reads[read]] = True
