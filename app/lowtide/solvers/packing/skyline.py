"""Lowest offset first: fill the skyline's lowest ledge with the best-ranked buffer that fits.

A ledge that no buffer's lifetime fits in is raised to its lower neighbour. Nothing is ever put
under the skyline, so no two buffers overlap. There are O(n) ledges in all, and the search for each
one's buffer takes about O(log n) in a tree that holds the earliest end and the best rank.
"""

import heapq
import time
from typing import NamedTuple

import numpy as np

from lowtide.solvers.compiling import Ints, compiled
from lowtide.solvers.packing.problem import Problem, leaf_count

_FAR = 2**62
_BATCH = 1024


class _Ledge(NamedTuple):
    height: int
    begin: int
    end: int


class _Waiting(NamedTuple):
    """Over the unplaced buffers below each tree node: the least `upper` and the least rank."""

    upper: Ints
    rank: Ints
    stack: Ints


def skyline(problem: Problem, order: Ints, limit_bytes: int, deadline: float) -> Ints | None:
    """None as soon as the arena reaches `limit_bytes`, or at the deadline."""
    waiting = _all_waiting(problem, order)
    sections = int(problem.upper.max())
    first_from = np.searchsorted(problem.lower, np.arange(sections + 1)).tolist()
    lower, upper, size = (column.tolist() for column in problem)
    offsets = np.zeros_like(problem.size)
    ledges = _Ledges(sections)
    for done in range(len(order)):
        if done % _BATCH == _BATCH - 1 and time.monotonic() > deadline:
            return None
        height, begin, end = ledges.pop_lowest()
        while (rank := _take(waiting, order, first_from[begin], first_from[end], end)) == _FAR:
            ledges.add(ledges.lower_neighbour(begin, end), begin, end)
            height, begin, end = ledges.pop_lowest()
        buffer = order[rank]
        offsets[buffer] = height
        if height + size[buffer] >= limit_bytes:
            return None
        ledges.add(height + size[buffer], lower[buffer], upper[buffer])
        ledges.add(height, begin, lower[buffer])
        ledges.add(height, upper[buffer], end)
    return offsets


class _Ledges:
    """The skyline, as a height for each stretch of sections. Level neighbours are merged."""

    def __init__(self, sections: int) -> None:
        self._from: dict[int, _Ledge] = {}
        self._until: dict[int, _Ledge] = {}
        self._heap: list[_Ledge] = []
        self.add(0, 0, sections)

    def add(self, height: int, begin: int, end: int) -> None:
        if begin == end:
            return
        if (left := self._until.get(begin)) and left.height == height:
            begin = self._remove(left).begin
        if (right := self._from.get(end)) and right.height == height:
            end = self._remove(right).end
        self._from[begin] = self._until[end] = ledge = _Ledge(height, begin, end)
        heapq.heappush(self._heap, ledge)

    def pop_lowest(self) -> _Ledge:
        while True:
            ledge = heapq.heappop(self._heap)
            if self._from.get(ledge.begin) is ledge:
                return self._remove(ledge)

    def lower_neighbour(self, begin: int, end: int) -> int:
        return min(side.height for side in (self._until.get(begin), self._from.get(end)) if side)

    def _remove(self, ledge: _Ledge) -> _Ledge:
        del self._from[ledge.begin], self._until[ledge.end]
        return ledge


def _all_waiting(problem: Problem, order: Ints) -> _Waiting:
    def minima(values: Ints) -> Ints:
        width = leaf_count(problem)
        tree = np.full(2 * width, _FAR, dtype=np.int64)
        tree[width : width + len(values)] = values
        while width := width // 2:
            tree[width : 2 * width] = tree[2 * width : 4 * width].reshape(-1, 2).min(axis=1)
        return tree

    return _Waiting(minima(problem.upper), minima(np.argsort(order)), np.empty(256, np.int64))


@compiled
def _take(waiting: _Waiting, order: Ints, first: int, last: int, end: int) -> int:
    """Remove the best-ranked of the buffers [first, last) that ends by `end`; give its rank."""
    leaves, stack = len(waiting.rank) // 2, waiting.stack
    depth, left, right = 0, first + leaves, last + leaves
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
    if best != _FAR:
        _forget(waiting, leaves + order[best])
    return best


@compiled
def _forget(waiting: _Waiting, node: int) -> None:
    waiting.upper[node] = waiting.rank[node] = _FAR
    while node > 1:
        node >>= 1
        waiting.upper[node] = min(waiting.upper[2 * node], waiting.upper[2 * node + 1])
        waiting.rank[node] = min(waiting.rank[2 * node], waiting.rank[2 * node + 1])
