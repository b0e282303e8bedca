"""Greedy recomputation: drop a storage over the peak, and make it again before it is used.

A candidate is a chain of nodes to run again. It starts as the storage's own node and its views.
Inputs of theirs that were dead at the peak would have to stay alive, which eats into the gain, so
the largest of those is recomputed too, and so on. The chain that frees most bytes per unit of cost
wins. Its length is capped, so finding one costs the same on a graph of any size.

A candidate's gain is only an estimate, so each is replayed, and kept only if the peak or the number
of steps at the peak falls. The schedule in hand is thus always valid and the best so far. When the
peak fits or will not move, reruns that turned out to be needless are undone, the costliest first.
A move costs one replay, O(E).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowtide.solvers.dataflow import NONE, Dataflow, Trace, nones, reads_of, trace
from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Flags, Floats, Ints, compiled
from lowtide.solvers.recompute.problem import Problem

_MOST_NODES = 64
_MOST_WANTED = 512
# Ranking costs many replays, so one ranking serves every candidate within this share of the best.
_NEARLY_AS_GOOD = 0.7


class _Peak(NamedTuple):
    """The first step of most memory, and what lowering it is worth.

    By storage: `next_use` is its first read from that step on, and `next_view` chains the copies
    that share it. Bytes freed beyond `excess_bytes` are worth nothing. `least_cost` is added to
    every cost, so that free candidates rank by their bytes.
    """

    step: int
    excess_bytes: int
    spare_cost: float
    least_cost: float
    next_use: Ints
    next_view: Ints


class _Chain(NamedTuple):
    """Scratch space. A node is taken, or a storage marked, when it holds the target's number."""

    nodes: Ints
    wanted: Ints
    taken: Ints
    remade: Ints
    counted: Ints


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
        return self.problem.max_extra_cost - self.problem.extra_cost(self.schedule)

    @cached_property
    def peak(self) -> _Peak:
        peak = _Peak(
            step=int(self.trace.live_bytes.argmax()),
            excess_bytes=self.peak_bytes - self.problem.budget_bytes,
            spare_cost=self.spare_cost,
            least_cost=float(self.problem.flow.cost.mean()) * 1e-6 or 1.0,
            next_use=np.full_like(self.trace.value, NONE),
            next_view=np.full_like(self.trace.value, NONE),
        )
        _link(self.trace, peak)
        return peak

    @cached_property
    def idle(self) -> Ints:
        """The storages that are live over the peak, though its node does not touch them."""
        idle = (self.trace.made_at < self.peak.step) & (self.peak.next_use > self.peak.step)
        return np.flatnonzero(idle & (self.problem.flow.size_bytes[self.trace.value] > 0))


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
    flow, scores = state.problem.flow, np.zeros(len(storages))
    _score(flow, state.trace, state.peak, _blank_chain(flow, state.trace), storages, scores)
    least_score = float(scores.max(initial=0)) * _NEARLY_AS_GOOD
    best_first = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > least_score)]
    return state.trace.value[storages[best_first]].tolist(), least_score


def _with_candidate(state: _State, value: int, least_score: float) -> _State | None:
    """None if earlier moves have taken the value off the peak, or spoilt its candidate."""
    for storage in state.idle[state.trace.value[state.idle] == value].tolist():
        chain = _blank_chain(state.problem.flow, state.trace)
        score, length = _grow(state.problem.flow, state.trace, state.peak, chain, storage)
        if score > least_score:
            nodes = np.sort(chain.nodes[:length])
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


def _blank_chain(flow: Dataflow, trace: Trace) -> _Chain:
    return _Chain(
        nodes=nones(_MOST_NODES),
        wanted=nones(_MOST_WANTED),
        taken=nones(len(flow.cost)),
        remade=nones(len(trace.value)),
        counted=nones(len(trace.value)),
    )


@compiled
def _link(trace: Trace, peak: _Peak) -> None:
    for read in range(len(trace.read_step) - 1, -1, -1):
        if trace.read_step[read] < peak.step:
            break
        peak.next_use[trace.storage[trace.read_copy[read]]] = trace.read_step[read]
    for copy in range(len(trace.storage)):
        storage = trace.storage[copy]
        if storage != copy and trace.made_at[copy] < peak.step < trace.last_read[copy]:
            peak.next_view[copy], peak.next_view[storage] = peak.next_view[storage], copy


@compiled
def _score(
    flow: Dataflow, trace: Trace, peak: _Peak, chain: _Chain, storages: Ints, scores: Floats
) -> None:
    for at in range(len(storages)):
        scores[at] = _grow(flow, trace, peak, chain, storages[at])[0]


@compiled
def _grow(
    flow: Dataflow, trace: Trace, peak: _Peak, chain: _Chain, target: int
) -> tuple[float, int]:
    """The best chain's bytes freed per unit of cost, and its length within `chain.nodes`."""
    wanted, copy = 0, target
    while copy != NONE and wanted < _MOST_WANTED:
        chain.wanted[wanted] = copy
        wanted, copy = wanted + 1, peak.next_view[copy]

    size_bytes = flow.size_bytes[trace.value[target]]
    gain_bytes, cost, length = size_bytes, 0.0, 0
    best_score, best_length = 0.0, 0
    storage = target
    while storage != NONE:
        chain.remade[storage] = target
        at = 0
        while at < wanted:
            copy = chain.wanted[at]
            at += 1
            node = flow.maker[trace.value[copy]]
            if chain.remade[trace.storage[copy]] != target or chain.taken[node] == target:
                continue
            reads = reads_of(flow, node)
            cost += flow.cost[node]
            full = length == _MOST_NODES or wanted + len(reads) > _MOST_WANTED
            if full or not flow.repeatable[node] or cost > peak.spare_cost:
                return best_score, best_length
            chain.taken[node], chain.nodes[length] = target, node
            length += 1
            for value in reads:
                source = _copy_before(trace, value, peak.next_use[target])
                held = trace.storage[source]
                dead = trace.last_use[held] < peak.step
                if dead or held == target:
                    chain.wanted[wanted] = source
                    wanted += 1
                if dead and chain.counted[held] != target:
                    chain.counted[held] = target
                    gain_bytes -= flow.size_bytes[trace.value[held]]

        score = min(gain_bytes, peak.excess_bytes) / (cost + peak.least_cost)
        if score > best_score:
            best_score, best_length = score, length
        if min(size_bytes, peak.excess_bytes) / (cost + peak.least_cost) <= best_score:
            break
        storage = _largest_kept(flow, trace, chain, wanted, target)
        gain_bytes += flow.size_bytes[trace.value[storage]]
    return best_score, best_length


@compiled
def _copy_before(trace: Trace, value: int, step: int) -> int:
    copy: int = trace.latest[value]
    while trace.made_at[copy] >= step:
        copy = trace.earlier[copy]
    return copy


@compiled
def _largest_kept(flow: Dataflow, trace: Trace, chain: _Chain, wanted: int, target: int) -> int:
    """Of the storages that the chain keeps alive, the largest that could be made again."""
    largest, largest_bytes = NONE, 0
    for at in range(wanted):
        storage = trace.storage[chain.wanted[at]]
        value = trace.value[storage]
        eligible = chain.remade[storage] != target and flow.repeatable[flow.maker[value]]
        if eligible and flow.size_bytes[value] > largest_bytes:
            largest, largest_bytes = storage, flow.size_bytes[value]
    return largest
