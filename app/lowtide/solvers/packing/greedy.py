"""Greedy packers, each with several rankings of the buffers and in both directions of time."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.deadline import NEVER, Deadline
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing.best_fit import best_fit
from lowtide.solvers.packing.problem import NO_LIMIT, Problem, mirrored
from lowtide.solvers.packing.skyline import skyline

# Of the time that is left, for one entrant. Best fit is quadratic where many lifetimes are long.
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
    """Has no deadline, so it is the entrant that is near-linear on every input."""
    offsets = skyline(problem, _earliest(problem), NO_LIMIT, NEVER)
    assert offsets is not None
    return offsets


def other_packings(problem: Problem, effort: Effort) -> Iterator[Ints]:
    """The cheapest and most often optimal come first."""
    mirror = cache(partial(mirrored, problem))
    for packer, ranking, backwards, share in _ENTRANTS:
        if effort.seconds_left <= 0:
            return
        posed, rows = mirror() if backwards else (problem, slice(None))
        found = packer(posed, ranking(posed), NO_LIMIT, effort.share(share).deadline)
        if found is not None:
            offsets = np.empty_like(found)
            offsets[rows] = found
            yield offsets


class _Entrant(NamedTuple):
    packer: Callable[[Problem, Ints, int, Deadline], Ints | None]
    ranking: Callable[[Problem], Ints]
    backwards: bool
    time_share: float


_ENTRANTS = (
    _Entrant(skyline, _earliest, True, _SKYLINE_SHARE),
    *(
        _Entrant(skyline, ranking, backwards, _SKYLINE_SHARE)
        for backwards in (False, True)
        for ranking in (_most_area, _longest, _latest, _largest)
    ),
    *(_Entrant(best_fit, ranking, False, _BEST_FIT_SHARE) for ranking in (_largest, _most_area)),
)
