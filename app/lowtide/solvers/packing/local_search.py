"""Local search for lists of any size: perturbs the order in which a greedy packer takes buffers.

A few choices near the fullest steps settle a packing's height, and one order gets them wrong where
a slightly different one does not. So attempts alternate between a fresh order with noise in it and
a change to the best order so far, which is kept if it is no worse. Each attempt costs one greedy
packing.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from lowtide.solvers.effort import Deadline, Effort
from lowtide.solvers.jit import Floats, Ints
from lowtide.solvers.packing.problem import NO_LIMIT, Problem, arena_bytes

Packer = Callable[[Ints, int, Deadline], Ints | None]
"""Given an order, a limit in bytes and a deadline: offsets, or None if it ran into either."""


@dataclass(frozen=True)
class _Attempt:
    priority: Floats
    """For each buffer, on a logarithmic scale. The highest goes first."""
    offsets: Ints
    arena_bytes: int


def local_search(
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
    best_bytes, incumbent, gained_at = arena_bytes(problem.size, offsets), None, 0
    most_attempts = (effort.iterations or math.inf) / len(offsets)
    with ThreadPoolExecutor(effort.cores) as pool:
        for made in count(0, effort.workers):
            is_spent = made >= min(most_attempts, gained_at + patience) or effort.seconds_left <= 0
            if is_spent or best_bytes <= enough_bytes:
                break
            attempt = partial(_attempt, problem, packer, incumbent, enough_bytes, effort)
            found = filter(None, pool.map(attempt, range(made, made + effort.workers)))
            incumbent = min(found, key=lambda each: each.arena_bytes, default=incumbent)
            if incumbent and incumbent.arena_bytes < best_bytes:
                offsets, best_bytes, gained_at = incumbent.offsets, incumbent.arena_bytes, made
    return offsets


def _attempt(
    problem: Problem,
    packer: Packer,
    incumbent: _Attempt | None,
    enough_bytes: int,
    effort: Effort,
    number: int,
) -> _Attempt | None:
    """None if it is worse than the incumbent."""
    rng = np.random.default_rng((effort.seed, number))
    if incumbent is None or number % 2:
        priority = _fresh(problem, rng)
    else:
        priority = _changed(problem, incumbent, enough_bytes, rng)
    limit_bytes = incumbent.arena_bytes + 1 if incumbent else NO_LIMIT
    offsets = packer(np.argsort(-priority), limit_bytes, effort.deadline)
    return (
        None if offsets is None else _Attempt(priority, offsets, arena_bytes(problem.size, offsets))
    )


def _fresh(problem: Problem, rng: np.random.Generator) -> Floats:
    """Somewhere between longest first and most area first."""
    noise = rng.normal(0, rng.uniform(0, 2), len(problem.size))
    priority = np.log(problem.upper - problem.lower) + rng.random() * np.log(problem.size) + noise
    return np.asarray(priority, np.float64)


def _changed(
    problem: Problem, incumbent: _Attempt, enough_bytes: int, rng: np.random.Generator
) -> Floats:
    """Promote the buffers that stick out, and add noise to those that are live with one of them."""
    sticking_out = incumbent.offsets + problem.size > enough_bytes
    culprit = rng.choice(np.flatnonzero(sticking_out))
    near = (problem.lower < problem.upper[culprit]) & (problem.lower[culprit] < problem.upper)
    promotion = rng.exponential(rng.uniform(0, 3), len(near))
    noise = rng.normal(0, rng.random() ** 2, len(near))
    return np.asarray(incumbent.priority + sticking_out * promotion + near * noise, np.float64)
