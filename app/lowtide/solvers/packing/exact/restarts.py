"""Closes in on the smallest arena with many short searches, each at a capacity of its own.

How long one search takes varies by orders of magnitude with its first choices. So searches start
over, with another taste, after a number of steps that follows Luby's sequence: within a
logarithmic factor of the best fixed limit, and unbounded, so that a proof is reached in the end.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lowtide.solvers.chance import dice_for
from lowtide.solvers.compiling import Floats, Ints
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing.exact.branching import Taste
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

_MOST_BUFFERS = 4000
_MOST_COVERED_SECTIONS = 3_000_000

_STEPS_PER_BUFFER = 4
_BATCH_STEPS = 2048
_RESTARTS_PER_ROUND = 8
_BLAME_KEPT = 0.8

# The weights of snug fits, of noise, and of low and of tight sections.
_KNOBS = np.array(
    [(0, 0.1, 0, 0), (0.3, 0.1, 10, 10), (0.3, 1, 0, 0), (1, 0.3, 0, 30), (1, 0.1, 0, 0)]
)

_AIMS = (0.0, 0.5, 0.0, 0.85, 0.0, 0.25, 1.0)
"""Capacities to try, from the least that would do to just below the best so far. The tightest is
often the easiest, since every wasted byte shows at once."""


@dataclass(frozen=True)
class _Standing:
    """In units of the sizes' greatest common divisor."""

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
    best = _Standing(offsets, arena, int(load_bytes(plain).max()), enough_bytes // unit)
    if best.is_settled:
        return Packed(offsets, best.least * unit)
    instance = instance_of(plain)
    workers = [_Worker(instance, unit, effort, number) for number in range(effort.workers)]
    with ThreadPoolExecutor(effort.cores) as pool:
        while not best.is_settled and not all(worker.is_spent for worker in workers):
            found = list(pool.map(partial(_Worker.improve, standing=best), workers))
            lowest = min(found, key=lambda standing: standing.arena)
            if lowest.arena < best.arena:
                effort.report(f"The best arena so far is {lowest.arena * unit:,} bytes.")
            best = replace(lowest, least=max(standing.least for standing in found))
    return Packed(best.offsets, best.least * unit)


def warm_up() -> None:
    first = np.zeros(1, np.int64)
    tighten(Problem(first, first + 1, first + 1), first + 1, 0, Effort())


class _Worker:
    """One thread's restarts. Its number sets it apart in the cycles of aims, merits and knobs."""

    def __init__(self, instance: Instance, unit: int, effort: Effort, number: int) -> None:
        self._instance, self._unit, self._effort, self._number = instance, unit, effort, number
        self._state, self._stack = blank_state(instance), blank_stack(instance)
        self._dice = dice_for(effort.seed, number)
        self._blame = np.ones(len(self._state.floor))
        widths = instance.upper - instance.lower
        self._merits = [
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

    def improve(self, standing: _Standing) -> _Standing:
        for _ in range(_RESTARTS_PER_ROUND):
            if standing.is_settled or self.is_spent:
                break
            standing = self._restart(standing)
        return standing

    def _restart(self, standing: _Standing) -> _Standing:
        turn, self._restarts = self._restarts + self._number, self._restarts + 1
        low = max(standing.least, standing.enough)
        aim = 0.0 if standing.enough >= standing.least and turn % 8 else _AIMS[turn % len(_AIMS)]
        capacity = low + int(aim * (standing.arena - 1 - low))
        self._blame = 1 + _BLAME_KEPT * (self._blame - 1)
        merit, knobs = self._merits[turn % len(self._merits)], _KNOBS[turn % len(_KNOBS)]
        taste = Taste(merit, self._blame, knobs, np.zeros(len(self._blame) + 1, np.int64))
        outcome = self._descend(taste, capacity)
        if outcome == PACKED:
            arena = int((self._state.offset + self._instance.size).max())
            return replace(standing, offsets=self._state.offset * self._unit, arena=arena)
        return replace(standing, least=capacity + 1) if outcome == IMPOSSIBLE else standing

    def _descend(self, taste: Taste, capacity: int) -> int:
        """One search from the start, in batches, so that the deadline can end it."""
        limit = _STEPS_PER_BUFFER * len(self._instance.size) * _luby(self._restarts)
        search = partial(descend, self._instance, self._state, self._stack, taste, self._dice)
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
