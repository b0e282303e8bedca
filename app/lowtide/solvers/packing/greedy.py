"""Greedy packers, each with several rankings of the buffers and in both directions of time.

A packer gives None as soon as the arena reaches `limit_bytes`, or the deadline is out of reach.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from lowtide.solvers.effort import NEVER, Deadline, Effort
from lowtide.solvers.jit import Ints, compiled
from lowtide.solvers.packing.problem import NO_LIMIT, Problem, leaf_count, mirrored

# Of the time that is left, for one strategy. Best fit is quadratic where many lifetimes are long.
_SKYLINE_SHARE = 0.4
_BEST_FIT_SHARE = 0.1

_SKYLINE_BATCH = 1024
_BEST_FIT_BATCH = 64
_FAR = 2**62


def _longest(problem: Problem) -> Ints:
    return np.lexsort((-problem.size, problem.lower - problem.upper))


def _largest(problem: Problem) -> Ints:
    return np.lexsort((problem.lower - problem.upper, -problem.size))


def _most_area(problem: Problem) -> Ints:
    area = (problem.upper - problem.lower) * problem.size.astype(np.float64)
    return np.argsort(-area, kind="stable")


def _earliest(problem: Problem) -> Ints:
    return np.lexsort((-problem.size, -problem.upper, problem.lower))


def _latest(problem: Problem) -> Ints:
    return np.lexsort((-problem.size, problem.lower, -problem.upper))


def first_packing(problem: Problem) -> Ints:
    """Has no deadline, so it is the strategy that is near-linear on every input."""
    offsets = skyline(problem, _earliest(problem), NO_LIMIT, NEVER)
    assert offsets is not None
    return offsets


def other_packings(problem: Problem, effort: Effort) -> Iterator[Ints]:
    """The cheapest and most often optimal come first."""
    mirror = cache(partial(mirrored, problem))
    for packer, ranking, backwards, share in _STRATEGIES:
        if effort.seconds_left <= 0:
            return
        posed, rows = mirror() if backwards else (problem, slice(None))
        found = packer(posed, ranking(posed), NO_LIMIT, effort.share(share).deadline)
        if found is not None:
            offsets = np.empty_like(found)
            offsets[rows] = found
            yield offsets


def pool(problem: Problem) -> Ints:
    """The classic planner, and the baseline: a buffer reuses a freed one of exactly its size.

    Each size has a heap of its blocks, by when they come free, so it takes O(n log n).
    """
    blocks: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets: list[int] = []
    top = 0
    for lower, upper, size in zip(*(column.tolist() for column in problem), strict=True):
        same_size = blocks[size]
        if same_size and same_size[0][0] <= lower:
            offset = heapq.heappop(same_size)[1]
        else:
            offset, top = top, top + size
        heapq.heappush(same_size, (upper, offset))
        offsets.append(offset)
    return np.array(offsets, dtype=np.int64)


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
    """Fill the skyline's lowest ledge with the best-ranked buffer that fits.

    A ledge that no buffer's lifetime fits in is raised to its lower neighbour. Nothing is ever put
    under the skyline, so no two buffers overlap. There are O(n) ledges in all, and each one's
    buffer is found by branch and bound in trees of the earliest end and the best rank. That takes
    O(log² n) when ranks follow start times, and can take longer with other ranks and many long
    lifetimes.
    """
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
    for _ in range(_SKYLINE_BATCH):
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


def best_fit(problem: Problem, order: Ints, limit_bytes: int, deadline: Deadline) -> Ints | None:
    """Take the buffers in order, and put each in the tightest gap that holds it.

    A tree over the buffers holds the latest end among those placed, so finding the k placed buffers
    that share time with one more, and the gaps between them, costs O(k log n).
    """
    offsets = np.zeros_like(problem.size)
    latest_upper = np.zeros(2 * leaf_count(len(order)), dtype=np.int64)
    starts, ends = np.empty_like(offsets), np.empty_like(offsets)
    started = time.monotonic()
    for done, buffer in enumerate(order.tolist(), 1):
        count = _neighbours(problem, offsets, latest_upper, buffer, starts, ends)
        # numpy's vectorized sort is several times faster than numba's, and needs no compiling.
        starts[:count].sort()
        ends[:count].sort()
        top = _place(problem, offsets, latest_upper, buffer, starts[:count], ends[:count])
        is_late = done % _BEST_FIT_BATCH == 0 and _late(started, done / len(order), deadline)
        if top >= limit_bytes or is_late:
            return None
    return offsets


def _late(started: float, share_done: float, deadline: Deadline) -> bool:
    """Later buffers have more neighbours, so the pace so far is the best that can be hoped for."""
    seconds_to_go = (time.monotonic() - started) * (1 / share_done - 1) if share_done > 0.05 else 0
    return deadline.seconds_left <= seconds_to_go


@compiled
def _neighbours(
    problem: Problem, offsets: Ints, latest_upper: Ints, buffer: int, starts: Ints, ends: Ints
) -> int:
    """List the byte ranges of the placed buffers that are live with this one, and count them."""
    leaves = len(latest_upper) // 2
    count, node = 0, 1
    while node:
        if latest_upper[node] > problem.lower[buffer]:
            if node < leaves:
                node *= 2
                continue
            other = node - leaves
            if problem.lower[other] >= problem.upper[buffer]:
                break
            starts[count], ends[count] = offsets[other], offsets[other] + problem.size[other]
            count += 1
        # On to the next subtree to the right; climbing past the root ends the walk.
        while node & 1:
            node >>= 1
        node += node > 0
    return count


@compiled
def _place(
    problem: Problem, offsets: Ints, latest_upper: Ints, buffer: int, starts: Ints, ends: Ints
) -> int:
    """Place the buffer and return its top. A gap opens where as many ranges end as have begun."""
    size: int = problem.size[buffer]
    best, best_gap, floor = -1, 0, 0
    for at in range(len(starts)):
        gap = starts[at] - floor
        if gap >= size and (best < 0 or gap < best_gap):
            best, best_gap = floor, gap
        floor = ends[at]
    offset = floor if best < 0 else best
    offsets[buffer] = offset
    node = len(latest_upper) // 2 + buffer
    while node:
        latest_upper[node] = max(latest_upper[node], problem.upper[buffer])
        node >>= 1
    return offset + size


_STRATEGIES = (
    (skyline, _earliest, True, _SKYLINE_SHARE),
    *(
        (skyline, ranking, backwards, _SKYLINE_SHARE)
        for backwards in (False, True)
        for ranking in (_most_area, _longest, _latest, _largest)
    ),
    *((best_fit, ranking, False, _BEST_FIT_SHARE) for ranking in (_largest, _most_area)),
)
"""A packer, its ranking, whether time runs backwards, and its share of the time that is left."""
