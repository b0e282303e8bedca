"""The smallest arena that can be found: greedy packers first, then search where it is needed.

The greedy packers run on all stretches of time at once, and each stretch keeps its best. Only the
stretches that are still too high are searched, the highest first.
"""

from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing.exact import is_searchable, tighten
from lowtide.solvers.packing.greedy import first_packing, other_packings
from lowtide.solvers.packing.problem import Packed, Problem, arena_bytes, load_bytes
from lowtide.solvers.packing.shaking import shake
from lowtide.solvers.packing.skyline import skyline
from lowtide.solvers.packing.stretches import Stretches, split

# Ahead of an exact search, shaking gets this share of the time, and so many attempts to gain.
_SHAKING_SHARE = 0.25
_PATIENCE = 100
_LEAST_TURN_SECONDS = 0.1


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
    twins: dict[bytes, Packed] = {}
    for done, stretch in enumerate(waiting):
        if tops[stretch] <= enough_bytes or effort.seconds_left <= 0:
            break
        problem, span, floor = stretches.problem(stretch), stretches.span(stretch), floors[stretch]
        if (shape := np.concatenate((*problem, [floor])).tobytes()) not in twins:
            turn = _turn(effort, len(waiting) - done)
            twins[shape] = _search(problem, offsets[span], int(enough_bytes - floor), turn)
        offsets[span] = twins[shape].offsets
        least_bytes = max(least_bytes, int(floor + twins[shape].least_bytes))
        enough_bytes = max(enough_bytes, int(floor + arena_bytes(problem.size, offsets[span])))
    return Packed(offsets, least_bytes)


def _turn(effort: Effort, waiting: int) -> Effort:
    """The first in line decides the arena, and those after it are often its twins or easier."""
    fraction = max(waiting**-0.5, _LEAST_TURN_SECONDS / max(effort.seconds_left, 1e-9))
    return effort.share(min(fraction, 1.0))


def _search(problem: Problem, offsets: Ints, enough_bytes: int, effort: Effort) -> Packed:
    packer = partial(skyline, problem)
    if not is_searchable(problem):
        return Packed(shake(problem, packer, offsets, enough_bytes, effort), 0)
    offsets = shake(problem, packer, offsets, enough_bytes, effort.share(_SHAKING_SHARE), _PATIENCE)
    return tighten(problem, offsets, enough_bytes, effort)
