"""Packers compete, each with several rankings of the buffers, and the smallest arena wins."""

import math
import time
from collections.abc import Callable

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.packing.best_fit import best_fit
from lowtide.solvers.packing.pool import pool
from lowtide.solvers.packing.problem import Problem, load_bytes
from lowtide.solvers.packing.skyline import skyline

Packer = Callable[[Problem, Ints, int, float], Ints | None]
Ranking = Callable[[Problem], Ints]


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


# The first entrant has no deadline, so it is the one that is near-linear on every input.
_RANKINGS = (_earliest, _longest, _most_area, _largest, _latest)
_ENTRANTS: tuple[tuple[Packer, Ranking], ...] = (
    *((skyline, ranking) for ranking in _RANKINGS),
    *((best_fit, ranking) for ranking in (_largest, _most_area, _longest)),
)


def smallest_arena(problem: Problem, budget_bytes: int, deadline: float) -> Ints:
    """Stops at the lower bound, within the budget, or at `deadline` on time.monotonic()'s clock.

    The first entrant runs whatever the time and the budget: the pool is often many times too large.
    """
    bound_bytes = int(load_bytes(problem).max())
    enough_bytes, due = bound_bytes, math.inf
    best = pool(problem)
    for packer, ranking in _ENTRANTS:
        arena_bytes = int((best + problem.size).max(initial=0))
        if arena_bytes <= enough_bytes or time.monotonic() >= due:
            break
        if (offsets := packer(problem, ranking(problem), arena_bytes, due)) is not None:
            best = offsets
        enough_bytes, due = max(bound_bytes, budget_bytes), deadline
    return best
