"""Local improvement, for any size: shake the ranking that a greedy packer follows.

A few choices near the fullest steps settle a packing's height, and one ranking gets them wrong
where a slightly different one does not. So attempts alternate between a fresh ranking with noise
in it and a change to the best ranking so far, which is kept if it is no worse. Each attempt costs
one greedy packing.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from lowtide.solvers.compiling import Floats, Ints
from lowtide.solvers.deadline import Deadline
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing.problem import NO_LIMIT, Problem, arena_bytes

Packer = Callable[[Ints, int, Deadline], Ints | None]
"""Given an order, a limit in bytes and a deadline: offsets, or None if it ran into either."""


@dataclass(frozen=True)
class _Attempt:
    merit: Floats
    """For each buffer, on a logarithmic scale. The highest goes first."""
    offsets: Ints
    arena_bytes: int


def shake(
    problem: Problem,
    packer: Packer,
    offsets: Ints,
    enough_bytes: int,
    effort: Effort,
    patience: float = math.inf,
) -> Ints:
    """Stops at `enough_bytes`, when effort runs out, or after `patience` attempts with no gain.

    An iteration is the placing of one buffer.
    """
    best_bytes, leader, gained_at = arena_bytes(problem.size, offsets), None, 0
    most_attempts = (effort.iterations or math.inf) / len(offsets)
    with ThreadPoolExecutor(effort.cores) as pool:
        for made in count(0, effort.workers):
            is_spent = made >= min(most_attempts, gained_at + patience) or effort.seconds_left <= 0
            if is_spent or best_bytes <= enough_bytes:
                break
            attempt = partial(_attempt, problem, packer, leader, enough_bytes, effort)
            found = filter(None, pool.map(attempt, range(made, made + effort.workers)))
            leader = min(found, key=lambda each: each.arena_bytes, default=leader)
            if leader and leader.arena_bytes < best_bytes:
                offsets, best_bytes, gained_at = leader.offsets, leader.arena_bytes, made
    return offsets


def _attempt(
    problem: Problem,
    packer: Packer,
    leader: _Attempt | None,
    enough_bytes: int,
    effort: Effort,
    number: int,
) -> _Attempt | None:
    """None if it is worse than the leader."""
    rng = np.random.default_rng((effort.seed, number))
    if leader is None or number % 2:
        merit = _fresh(problem, rng)
    else:
        merit = _changed(problem, leader, enough_bytes, rng)
    limit_bytes = leader.arena_bytes + 1 if leader else NO_LIMIT
    offsets = packer(np.argsort(-merit), limit_bytes, effort.deadline)
    return None if offsets is None else _Attempt(merit, offsets, arena_bytes(problem.size, offsets))


def _fresh(problem: Problem, rng: np.random.Generator) -> Floats:
    """Somewhere between longest first and most area first."""
    noise = rng.normal(0, rng.uniform(0, 2), len(problem.size))
    merit = np.log(problem.upper - problem.lower) + rng.random() * np.log(problem.size) + noise
    return np.asarray(merit, np.float64)


def _changed(
    problem: Problem, leader: _Attempt, enough_bytes: int, rng: np.random.Generator
) -> Floats:
    """Promote the buffers that stick out, and stir those that are live with one of them."""
    sticking_out = leader.offsets + problem.size > enough_bytes
    culprit = rng.choice(np.flatnonzero(sticking_out))
    near = (problem.lower < problem.upper[culprit]) & (problem.lower[culprit] < problem.upper)
    promotion = rng.exponential(rng.uniform(0, 3), len(near))
    stir = rng.normal(0, rng.random() ** 2, len(near))
    return np.asarray(leader.merit + sticking_out * promotion + near * stir, np.float64)
