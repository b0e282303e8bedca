"""Lowest offset first: fill the skyline's lowest ledge with the best-ranked buffer that fits.

A ledge that no buffer's lifetime fits in is raised to its lower neighbour. Nothing is ever put
under the skyline, so no two buffers overlap. There are O(n) ledges in all, and each one's buffer
is found by branch and bound in trees of the earliest end and the best rank. That takes O(log² n)
when ranks follow start times, and can take longer with other ranks and many long lifetimes.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Ints, compiled
from lowtide.solvers.packing.problem import Problem, leaf_count

_FAR = 2**62
_BATCH = 1024


class _Ledges(NamedTuple):
    """The skyline. `height` is a tree of minima with a leaf where each ledge begins."""

    height: Ints
    end_of: Ints
    begin_of: Ints


class _Waiting(NamedTuple):
    """Trees of minima over the unplaced buffers, and the first buffer from each section on."""

    upper: Ints
    rank: Ints
    first_from: Ints
    stack: Ints


def skyline(problem: Problem, order: Ints, limit_bytes: int, deadline: Deadline) -> Ints | None:
    """None as soon as the arena reaches `limit_bytes`, or at the deadline."""
    borders = np.arange(problem.upper.max() + 1)
    ground = _minima(np.where(borders == 0, 0, _FAR))
    ledges = _Ledges(ground, np.full_like(borders, borders[-1]), np.zeros_like(borders))
    waiting = _Waiting(
        upper=_minima(problem.upper),
        rank=_minima(np.argsort(order)),
        first_from=np.searchsorted(problem.lower, borders),
        stack=np.empty(256, dtype=np.int64),
    )
    offsets = np.zeros_like(problem.size)
    while waiting.rank[1] != _FAR:
        if deadline.has_passed:
            return None
        if _fill_some(problem, order, ledges, waiting, offsets) >= limit_bytes:
            return None
    return offsets


def _minima(values: Ints) -> Ints:
    width = leaf_count(len(values))
    tree = np.full(2 * width, _FAR, dtype=np.int64)
    tree[width : width + len(values)] = values
    while width := width // 2:
        tree[width : 2 * width] = tree[2 * width : 4 * width].reshape(-1, 2).min(axis=1)
    return tree


@compiled
def _fill_some(
    problem: Problem, order: Ints, ledges: _Ledges, waiting: _Waiting, offsets: Ints
) -> int:
    """Fill or raise a batch of ledges, and return the highest top that was placed."""
    highest = 0
    for _ in range(_BATCH):
        if waiting.rank[1] == _FAR:
            break
        height, begin = ledges.height[1], _least_leaf(ledges.height)
        end = ledges.end_of[begin]
        rank = _best_rank(waiting, begin, end)
        if rank == _FAR:
            left = _leaf(ledges.height, ledges.begin_of[begin]) if begin else _FAR
            _lay(ledges, begin, end, min(left, _leaf(ledges.height, end)))
            continue
        buffer = order[rank]
        _assign(waiting.upper, buffer, _FAR)
        _assign(waiting.rank, buffer, _FAR)
        offsets[buffer], top = height, height + problem.size[buffer]
        highest = max(highest, top)
        _mark(ledges, begin, problem.lower[buffer], height)
        _mark(ledges, problem.upper[buffer], end, height)
        _lay(ledges, problem.lower[buffer], problem.upper[buffer], top)
    return highest


@compiled
def _lay(ledges: _Ledges, begin: int, end: int, height: int) -> None:
    """Make [begin, end) a ledge, merged with the neighbours that are level with it."""
    if begin and _leaf(ledges.height, ledges.begin_of[begin]) == height:
        _assign(ledges.height, begin, _FAR)
        begin = ledges.begin_of[begin]
    if _leaf(ledges.height, end) == height:
        _assign(ledges.height, end, _FAR)
        end = ledges.end_of[end]
    _mark(ledges, begin, end, height)


@compiled
def _mark(ledges: _Ledges, begin: int, end: int, height: int) -> None:
    if begin < end:
        ledges.end_of[begin], ledges.begin_of[end] = end, begin
        _assign(ledges.height, begin, height)


@compiled
def _best_rank(waiting: _Waiting, begin: int, end: int) -> int:
    """Of the unplaced buffers that live only in the sections [begin, end)."""
    leaves, stack = len(waiting.rank) // 2, waiting.stack
    depth, left, right = 0, waiting.first_from[begin] + leaves, waiting.first_from[end] + leaves
    while left < right:
        if left & 1:
            stack[depth] = left
            depth += 1
        if right & 1:
            stack[depth] = right - 1
            depth += 1
        left, right = (left + 1) >> 1, right >> 1

    best = _FAR
    while depth:
        depth -= 1
        node = stack[depth]
        if waiting.upper[node] > end or waiting.rank[node] >= best:
            continue
        if node >= leaves:
            best = waiting.rank[node]
        else:
            better = 2 * node + (waiting.rank[2 * node + 1] < waiting.rank[2 * node])
            stack[depth], stack[depth + 1] = better ^ 1, better
            depth += 2
    return best


@compiled
def _leaf(tree: Ints, at: int) -> int:
    value: int = tree[len(tree) // 2 + at]
    return value


@compiled
def _least_leaf(tree: Ints) -> int:
    leaves, node = len(tree) // 2, 1
    while node < leaves:
        node = 2 * node + (tree[2 * node] != tree[node])
    return node - leaves


@compiled
def _assign(tree: Ints, at: int, value: int) -> None:
    node = len(tree) // 2 + at
    tree[node] = value
    while node > 1:
        node >>= 1
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
