"""Greedy packers, each with several rankings of the buffers and in both directions of time."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from lowtide.solvers.deadline import NEVER, Deadline
from lowtide.solvers.effort import Effort
from lowtide.solvers.jit import Ints
from lowtide.solvers.packing.best_fit import best_fit
from lowtide.solvers.packing.problem import NO_LIMIT, Problem, mirrored
from lowtide.solvers.packing.skyline import skyline

# Of the time that is left, for one strategy. Best fit is quadratic where many lifetimes are long.
_SKYLINE_SHARE = 0.4
_BEST_FIT_SHARE = 0.1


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


class _Strategy(NamedTuple):
    packer: Callable[[Problem, Ints, int, Deadline], Ints | None]
    ranking: Callable[[Problem], Ints]
    backwards: bool
    time_share: float


_STRATEGIES = (
    _Strategy(skyline, _earliest, True, _SKYLINE_SHARE),
    *(
        _Strategy(skyline, ranking, backwards, _SKYLINE_SHARE)
        for backwards in (False, True)
        for ranking in (_most_area, _longest, _latest, _largest)
    ),
    *(_Strategy(best_fit, ranking, False, _BEST_FIT_SHARE) for ranking in (_largest, _most_area)),
)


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
