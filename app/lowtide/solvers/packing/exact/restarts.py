"""Closes in on the smallest arena with many short searches, each at a capacity of its own.

How long one search takes varies by orders of magnitude with its first choices. So searches start
over, with another branching heuristic, after a number of steps that follows Luby's sequence. That
is within a logarithmic factor of the best fixed limit, and unbounded, so a proof comes in the end.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lowtide.solvers.effort import Effort
from lowtide.solvers.jit import Floats, Ints
from lowtide.solvers.packing.exact.branching import Heuristic
from lowtide.solvers.packing.exact.descent import (
    GAVE_UP,
    IMPOSSIBLE,
    PACKED,
    PAUSED,
    blank_stack,
    descend,
)
from lowtide.solvers.packing.exact.state import Instance, blank_state, instance_of
from lowtide.solvers.packing.problem import Packed, Problem, load_bytes
from lowtide.solvers.rng import seeded_rng

_MOST_BUFFERS = 4000
_MOST_COVERED_SECTIONS = 3_000_000

_STEPS_PER_BUFFER = 4
_BATCH_STEPS = 2048
_RESTARTS_PER_ROUND = 8
_FAILURE_DECAY = 0.8

# The weights of snug fits, of noise, and of low and of tight sections.
_WEIGHTS = np.array(
    [(0, 0.1, 0, 0), (0.3, 0.1, 10, 10), (0.3, 1, 0, 0), (1, 0.3, 0, 30), (1, 0.1, 0, 0)]
)

_AIMS = (0.0, 0.5, 0.0, 0.85, 0.0, 0.25, 1.0)
"""Capacities to try, from the least that would do to just below the best so far. The tightest is
often the easiest, since every wasted byte shows at once."""


@dataclass(frozen=True)
class _Incumbent:
    """The best packing so far. Its heights are in units of the sizes' greatest common divisor."""

    offsets: Ints
    arena: int
    least: int
    enough: int

    @property
    def is_settled(self) -> bool:
        return self.arena <= max(self.least, self.enough)


def is_searchable(problem: Problem) -> bool:
    if not 0 < len(problem.size) <= _MOST_BUFFERS:
        return False
    lower, upper = _in_cliques(problem)
    return int((upper - lower).sum()) <= _MOST_COVERED_SECTIONS


def tighten(problem: Problem, offsets: Ints, enough_bytes: int, effort: Effort) -> Packed:
    """Improve on a valid packing until it is small enough, proven optimal, or effort runs out."""
    unit = int(np.gcd.reduce(problem.size))
    plain = Problem(*_in_cliques(problem), problem.size // unit)
    arena = math.ceil((offsets + problem.size).max() / unit)
    best = _Incumbent(offsets, arena, int(load_bytes(plain).max()), enough_bytes // unit)
    if best.is_settled:
        return Packed(offsets, best.least * unit)
    instance = instance_of(plain)
    workers = [_Worker(instance, unit, effort, number) for number in range(effort.workers)]
    with ThreadPoolExecutor(effort.cores) as pool:
        while not best.is_settled and not all(worker.is_spent for worker in workers):
            found = list(pool.map(partial(_Worker.improve, incumbent=best), workers))
            lowest = min(found, key=lambda incumbent: incumbent.arena)
            if lowest.arena < best.arena:
                effort.report(f"The best arena so far is {lowest.arena * unit:,} bytes.")
            best = replace(lowest, least=max(incumbent.least for incumbent in found))
    return Packed(best.offsets, best.least * unit)


def warm_up() -> None:
    first = np.zeros(1, np.int64)
    tighten(Problem(first, first + 1, first + 1), first + 1, 0, Effort())


class _Worker:
    """One thread's restarts. Its number sets it apart in the cycles of aims and heuristics."""

    def __init__(self, instance: Instance, unit: int, effort: Effort, number: int) -> None:
        self._instance, self._unit, self._effort, self._number = instance, unit, effort, number
        self._state, self._stack = blank_state(instance), blank_stack(instance)
        self._rng = seeded_rng(effort.seed, number)
        self._failures = np.ones(len(self._state.floor))
        widths = instance.upper - instance.lower
        self._priorities = [
            _ranks(widths + instance.size / (instance.size.max() + 1)),
            _ranks(widths * instance.size.astype(np.float64)),
            _ranks(instance.size.astype(np.float64)),
            np.zeros(len(widths)),
        ]
        self._restarts = self._steps = 0

    @property
    def is_spent(self) -> bool:
        most_steps = self._effort.iterations or math.inf
        return self._effort.seconds_left <= 0 or self._steps >= most_steps

    def improve(self, incumbent: _Incumbent) -> _Incumbent:
        for _ in range(_RESTARTS_PER_ROUND):
            if incumbent.is_settled or self.is_spent:
                break
            incumbent = self._restart(incumbent)
        return incumbent

    def _restart(self, incumbent: _Incumbent) -> _Incumbent:
        turn, self._restarts = self._restarts + self._number, self._restarts + 1
        low = max(incumbent.least, incumbent.enough)
        aim = 0.0 if incumbent.enough >= incumbent.least and turn % 8 else _AIMS[turn % len(_AIMS)]
        capacity = low + int(aim * (incumbent.arena - 1 - low))
        self._failures = 1 + _FAILURE_DECAY * (self._failures - 1)
        heuristic = Heuristic(
            priority=self._priorities[turn % len(self._priorities)],
            failures=self._failures,
            weights=_WEIGHTS[turn % len(_WEIGHTS)],
            counts=np.zeros(len(self._failures) + 1, np.int64),
        )
        outcome = self._descend(heuristic, capacity)
        if outcome == PACKED:
            arena = int((self._state.offset + self._instance.size).max())
            return replace(incumbent, offsets=self._state.offset * self._unit, arena=arena)
        return replace(incumbent, least=capacity + 1) if outcome == IMPOSSIBLE else incumbent

    def _descend(self, heuristic: Heuristic, capacity: int) -> int:
        """One search from the start, in batches, so that the deadline can end it."""
        limit = _STEPS_PER_BUFFER * len(self._instance.size) * _luby(self._restarts)
        search = partial(descend, self._instance, self._state, self._stack, heuristic, self._rng)
        self._stack.cursor[:] = 0
        outcome, taken = PAUSED, 0
        while outcome == PAUSED and taken < limit and self._effort.seconds_left > 0:
            outcome, steps = search(capacity, min(limit - taken, _BATCH_STEPS))
            taken += steps
        self._steps += 1 + (limit if outcome == GAVE_UP else taken)
        return outcome


def _in_cliques(problem: Problem) -> tuple[Ints, Ints]:
    """Lifetimes over only those sections whose buffers are not all live in one other."""
    starts, ends = np.unique(problem.lower), np.unique(problem.upper)
    kept = np.unique(starts[np.searchsorted(starts, ends) - 1])
    return np.searchsorted(kept, problem.lower), np.searchsorted(kept, problem.upper)


def _ranks(keys: Floats) -> Floats:
    ranks = np.unique(keys, return_inverse=True)[1]
    return np.asarray(ranks / max(int(ranks.max()), 1), np.float64)


def _luby(number: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ... from number 1 on."""
    while number & (number + 1):
        number -= (1 << (number.bit_length() - 1)) - 1
    return (number + 1) // 2
