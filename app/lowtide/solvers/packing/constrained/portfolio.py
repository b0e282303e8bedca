"""The smallest arena under constraints: first fit, then local search, then exact search.

Each stage starts from the best packing so far, so there is a valid one whenever effort runs out.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from lowtide.solvers.effort import NEVER, Effort
from lowtide.solvers.jit import Ints
from lowtide.solvers.packing.constrained import search
from lowtide.solvers.packing.constrained.greedy import first_fit, stack
from lowtide.solvers.packing.constrained.layout import FREE, Layout, least_bytes
from lowtide.solvers.packing.greedy import first_packing
from lowtide.solvers.packing.local_search import local_search
from lowtide.solvers.packing.portfolio import smallest_arena as smallest_plain_arena
from lowtide.solvers.packing.problem import Packed, Problem, arena_bytes

_GREEDY_SHARE = 0.4
_FIRST_LOOK_SHARE = 0.1
_PLAIN_SHARE = 0.3
_LOCAL_SEARCH_SHARE = 0.25
_PATIENCE = 300
_FIRST_LOOK_STEPS = 50_000
_STEPS_PER_PAUSE = 500


def smallest_arena(
    layout: Layout, outline: Problem, budget_bytes: int, effort: Effort, starts: Sequence[Ints]
) -> Packed:
    """`outline` is the same buffers with no constraints, and `starts` are valid packings."""
    least = least_bytes(layout)
    enough_bytes, height = max(least, budget_bytes), partial(arena_bytes, layout.size)
    plain = np.argsort(first_packing(outline), kind="stable")
    offsets = min((*starts, stack(layout, plain)), key=height)
    by_size = np.lexsort((outline.lower - outline.upper, -layout.size))
    for order in (np.argsort(offsets, kind="stable"), plain, by_size):
        if height(offsets) > enough_bytes:
            offsets = _refit(layout, offsets, order, effort.share(_GREEDY_SHARE))

    best, can_search = Packed(offsets, least), search.is_searchable(layout)
    if can_search:
        steps = min(effort.iterations or _FIRST_LOOK_STEPS, _FIRST_LOOK_STEPS)
        best = tighten(
            layout, best, budget_bytes, replace(effort.share(_FIRST_LOOK_SHARE), iterations=steps)
        )
    if height(best.offsets) <= (enough_bytes := max(best.least_bytes, budget_bytes)):
        return best

    # Where constraints are few, a tight packing of the outline is close to one that keeps them.
    found = smallest_plain_arena(outline, enough_bytes, effort.share(_PLAIN_SHARE))
    order = np.argsort(found.offsets, kind="stable")
    offsets = min(best.offsets, stack(layout, order), key=height)
    offsets = _refit(layout, offsets, order, effort.share(_GREEDY_SHARE))
    improve = partial(local_search, outline, partial(first_fit, layout), offsets, enough_bytes)
    if not can_search:
        return Packed(improve(effort), least)
    offsets = improve(effort.share(_LOCAL_SEARCH_SHARE), _PATIENCE)
    return tighten(layout, Packed(offsets, best.least_bytes), budget_bytes, effort)


def tighten(layout: Layout, best: Packed, budget_bytes: int, effort: Effort) -> Packed:
    """Searches that start over, with a growing limit, at the goal and just below the best."""
    rules, rng = search.rules_of(layout), np.random.default_rng(effort.seed)
    offsets, ruled_out = best.offsets, best.least_bytes - 1
    steps_left = effort.iterations or math.inf
    for restart in count():
        low, high = max(ruled_out + 1, budget_bytes), arena_bytes(layout.size, offsets) - 1
        if high < low or steps_left <= 0 or effort.seconds_left <= 0:
            break
        capacity = (low, high, (low + high) // 2)[restart % 3]
        descent = search.descent_of(layout, _order(layout, rules, rng))
        limit = min(steps_left, 4 * len(offsets) * 1.05**restart)
        outcome, steps = _descend(layout, rules, descent, capacity, limit, effort)
        steps_left -= steps
        if outcome == search.PACKED:
            offsets = descent.offsets
        elif outcome == search.IMPOSSIBLE:
            ruled_out = capacity
    return Packed(offsets, ruled_out + 1 if rules.is_complete else best.least_bytes)


def warm_up() -> None:
    zero, one = np.zeros(1, np.int64), np.ones(1, np.int64)
    layout = Layout(one, one, zero + FREE, np.arange(2), zero, one, zero, one)
    first_fit(layout, zero, 2, NEVER)
    tighten(layout, Packed(stack(layout, zero) + 1, 1), 0, Effort())


def _refit(layout: Layout, best: Ints, order: Ints, effort: Effort) -> Ints:
    offsets = first_fit(layout, order, arena_bytes(layout.size, best), effort.deadline)
    return best if offsets is None else offsets


def _order(layout: Layout, rules: search.Rules, rng: np.random.Generator) -> Ints:
    """Somewhere between longest first and most area first, with noise."""
    width = np.bincount(rules.owner, layout.upper - layout.lower, len(layout.size))
    noise = rng.normal(0, rng.random() ** 2, len(width))
    return np.argsort(noise - np.log1p(width) - rng.random() * np.log(layout.size))


def _descend(
    layout: Layout,
    rules: search.Rules,
    descent: search.Descent,
    capacity: int,
    limit: float,
    effort: Effort,
) -> tuple[int, int]:
    """The outcome, and the steps that were granted."""
    outcome, steps = search.PAUSED, 0
    while outcome == search.PAUSED and steps < limit and effort.seconds_left > 0:
        more = math.ceil(min(_STEPS_PER_PAUSE, limit - steps))
        outcome, steps = search.descend(layout, rules, descent, capacity, more), steps + more
    return outcome, steps
