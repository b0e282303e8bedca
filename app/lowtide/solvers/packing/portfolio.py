"""Finds the smallest arena that it can: greedy packers first, then search where it is needed.

The problem is first split into stretches of time that can be packed apart at no loss. Where no
buffer lives across a step, the two sides do not interact. And a buffer that lives through the whole
of its stretch may as well lie at the bottom, after which the rest may split again.

The greedy packers run on all stretches at once, and each stretch keeps its best packing. Only the
stretches that are still too high are searched, the highest first.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from lowtide.solvers.effort import Effort
from lowtide.solvers.jit import Ints
from lowtide.solvers.packing.exact.restarts import is_searchable, tighten
from lowtide.solvers.packing.greedy import first_packing, other_packings, skyline
from lowtide.solvers.packing.local_search import local_search
from lowtide.solvers.packing.problem import Packed, Problem, arena_bytes, load_bytes

# Each round is a pass over all buffers, and nested lifetimes could ask for one round a buffer.
_MOST_ROUNDS = 8

# Before an exact search, local search gets this share of the time, and so many attempts to gain.
_LOCAL_SEARCH_SHARE = 0.25
_PATIENCE = 100
_LEAST_TURN_SECONDS = 0.1


@dataclass(frozen=True)
class Stretches:
    base: Ints
    """For each of the original buffers, its offset if it lies at a bottom, else its floor."""
    rows: Ints
    """The original buffers that are still to be packed."""
    rest: Problem
    """Those buffers."""
    starts: Ints
    """The first buffer of each stretch of `rest`, and then their number."""

    @property
    def floors(self) -> Ints:
        return self.base[self.rows[self.starts[:-1]]]

    def tops(self, offsets: Ints) -> Ints:
        """How high each stretch reaches, given the offsets of `rest` above their floors."""
        return self.floors + np.maximum.reduceat(offsets + self.rest.size, self.starts[:-1])

    def span(self, stretch: int) -> slice:
        return slice(self.starts[stretch], self.starts[stretch + 1])

    def problem(self, stretch: int) -> Problem:
        return Problem.in_sections(*(column[self.span(stretch)] for column in self.rest))

    def assembled(self, offsets: Ints) -> Ints:
        whole = self.base.copy()
        whole[self.rows] += offsets
        return whole


def split(problem: Problem) -> Stretches:
    base, rows = np.zeros_like(problem.size), np.arange(len(problem.size))
    for _ in range(_MOST_ROUNDS):
        lower, upper, size = (column[rows] for column in problem)
        starts = _starts(lower, upper)
        firsts, counts = starts[:-1], np.diff(starts)
        first, past_last = np.repeat(firsts, counts), np.repeat(starts[1:], counts)
        spanning = (lower == lower[first]) & (upper == np.maximum.accumulate(upper)[past_last - 1])
        if not spanning.any():
            break
        stacked = np.concatenate(([0], np.cumsum(size * spanning)))
        base[rows] += np.where(spanning, stacked[:-1], stacked[past_last]) - stacked[first]
        rows = rows[~spanning]
    rest = Problem.in_sections(*(column[rows] for column in problem))
    return Stretches(base, rows, rest, _starts(rest.lower, rest.upper))


def _starts(lower: Ints, upper: Ints) -> Ints:
    opens = np.ones(len(lower) + 1, dtype=np.bool_)
    opens[1:-1] = lower[1:] >= np.maximum.accumulate(upper)[:-1]
    return np.flatnonzero(opens)


def smallest_arena(problem: Problem, budget_bytes: int, effort: Effort) -> Packed:
    """Stops at the lower bound, within the budget, or when effort runs out."""
    least_bytes = int(load_bytes(problem).max())
    stretches = split(problem)
    if not len(stretches.rows):
        return Packed(stretches.base, least_bytes)
    offsets = _greedy(stretches, max(least_bytes, budget_bytes), effort)
    for turn in range(1) if effort.iterations else count():
        if stretches.tops(offsets).max() <= max(least_bytes, budget_bytes):
            break
        if effort.seconds_left <= 0:
            break
        reseeded = replace(effort, seed=effort.seed + turn)
        offsets, least_bytes = _lower(
            stretches, Packed(offsets, least_bytes), budget_bytes, reseeded
        )
    return Packed(stretches.assembled(offsets), least_bytes)


def _greedy(stretches: Stretches, enough_bytes: int, effort: Effort) -> Ints:
    best, others = first_packing(stretches.rest), other_packings(stretches.rest, effort)
    while (tops := stretches.tops(best)).max() > enough_bytes:
        if (offsets := next(others, None)) is None:
            break
        is_lower = np.repeat(stretches.tops(offsets) < tops, np.diff(stretches.starts))
        best = np.where(is_lower, offsets, best)
    return best


def _lower(stretches: Stretches, best: Packed, budget_bytes: int, effort: Effort) -> Packed:
    """Give each stretch that is too high one turn. None need end below one that came before it."""
    offsets, least_bytes = best.offsets.copy(), best.least_bytes
    tops, floors = stretches.tops(offsets), stretches.floors
    enough_bytes = max(least_bytes, budget_bytes)
    waiting = np.argsort(-tops, kind="stable")[: np.count_nonzero(tops > enough_bytes)]
    solved: dict[bytes, Packed] = {}
    for done, stretch in enumerate(waiting):
        if tops[stretch] <= enough_bytes or effort.seconds_left <= 0:
            break
        problem, span, floor = stretches.problem(stretch), stretches.span(stretch), floors[stretch]
        if (shape := np.concatenate((*problem, [floor])).tobytes()) not in solved:
            turn = _turn(effort, len(waiting) - done)
            solved[shape] = _search(problem, offsets[span], int(enough_bytes - floor), turn)
        offsets[span] = solved[shape].offsets
        least_bytes = max(least_bytes, int(floor + solved[shape].least_bytes))
        enough_bytes = max(enough_bytes, int(floor + arena_bytes(problem.size, offsets[span])))
    return Packed(offsets, least_bytes)


def _turn(effort: Effort, waiting: int) -> Effort:
    """The first stretch gets most time: it decides the arena, and the rest are often alike."""
    fraction = max(waiting**-0.5, _LEAST_TURN_SECONDS / max(effort.seconds_left, 1e-9))
    return effort.share(min(fraction, 1.0))


def _search(problem: Problem, offsets: Ints, enough_bytes: int, effort: Effort) -> Packed:
    packer = partial(skyline, problem)
    if not is_searchable(problem):
        return Packed(local_search(problem, packer, offsets, enough_bytes, effort), 0)
    offsets = local_search(
        problem, packer, offsets, enough_bytes, effort.share(_LOCAL_SEARCH_SHARE), _PATIENCE
    )
    return tighten(problem, offsets, enough_bytes, effort)
