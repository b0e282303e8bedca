"""Candidates for rematerialization: drop a storage over the peak, and recompute it before use.

A candidate is a chain of nodes to run again. It starts as the storage's own node and its views.
Inputs of theirs that were dead at the peak would have to stay alive, which eats into the gain, so
the largest of those is recomputed too, and so on. Of the chains met on the way, the one that frees
most bytes per unit of cost wins.

A chain's length is capped, so finding one costs the same on a graph of any size.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.dataflow import NONE, Dataflow, Trace, nones, reads_of
from lowtide.solvers.jit import Floats, Ints, compiled

_MOST_NODES = 64
_MOST_WANTED = 512


class Peak(NamedTuple):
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


def peak_of(flow: Dataflow, trace: Trace, budget_bytes: int, spare_cost: float) -> Peak:
    step = int(trace.live_bytes.argmax())
    peak = Peak(
        step=step,
        excess_bytes=int(trace.live_bytes[step]) - budget_bytes,
        spare_cost=spare_cost,
        least_cost=float(flow.cost.mean()) * 1e-6 or 1.0,
        next_use=np.full_like(trace.value, NONE),
        next_view=np.full_like(trace.value, NONE),
    )
    _link(trace, peak)
    return peak


def idle_storages(flow: Dataflow, trace: Trace, peak: Peak) -> Ints:
    """The storages that are live over the peak, though its node does not touch them."""
    idle = (trace.made_at < peak.step) & (peak.next_use > peak.step)
    return np.flatnonzero(idle & (flow.size_bytes[trace.value] > 0))


def candidate_scores(flow: Dataflow, trace: Trace, peak: Peak, storages: Ints) -> Floats:
    """For each storage, the bytes that its best candidate frees per unit of cost; 0 with none."""
    scores = np.zeros(len(storages))
    _score(flow, trace, peak, _blank_chain(flow, trace), storages, scores)
    return scores


def best_candidate(flow: Dataflow, trace: Trace, peak: Peak, storage: int) -> tuple[float, Ints]:
    """A storage's score, and the nodes to run before `peak.next_use[storage]`, in order."""
    chain = _blank_chain(flow, trace)
    score, length = _grow(flow, trace, peak, chain, storage)
    return score, np.sort(chain.nodes[:length])


def _blank_chain(flow: Dataflow, trace: Trace) -> _Chain:
    return _Chain(
        nodes=nones(_MOST_NODES),
        wanted=nones(_MOST_WANTED),
        taken=nones(len(flow.cost)),
        remade=nones(len(trace.value)),
        counted=nones(len(trace.value)),
    )


@compiled
def _link(trace: Trace, peak: Peak) -> None:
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
    flow: Dataflow, trace: Trace, peak: Peak, chain: _Chain, storages: Ints, scores: Floats
) -> None:
    for at in range(len(storages)):
        scores[at] = _grow(flow, trace, peak, chain, storages[at])[0]


@compiled
def _grow(
    flow: Dataflow, trace: Trace, peak: Peak, chain: _Chain, target: int
) -> tuple[float, int]:
    """The best chain's score and length. Its nodes are the first of `chain.nodes`."""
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
