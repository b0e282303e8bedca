"""Exact search at one capacity: place buffers in order of (offset, rank), each as low as it goes.

Among the packings that fit, one has the least sum of offsets. In it every buffer rests on earlier
ones and none could drop into a hole, so those are the only packings that need to be met. A branch
ends when some section cannot hold what is still to come. A step costs O(n + the sections covered).
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Ints, compiled, inner
from lowtide.solvers.packing.constrained.layout import FREE, Layout, aligned, owners

PAUSED, PACKED, IMPOSSIBLE = range(3)

_MOST_BUFFERS = 1000
_MOST_PIECES = 2000
_APART = -(2**62)
_FAR = 2**62


class Rules(NamedTuple):
    rise: Ints
    """rise[a, b]: how far above a's offset b's must be, for b to lie above a. Or _APART."""
    pinned: Ints
    """The fixed buffers, lowest first."""
    owner: Ints
    is_complete: bool
    """Whether what lies above always has the higher offset. Only then is exhaustion a proof."""


class Descent(NamedTuple):
    """A search that can be paused. Row d of `floor` is the lowest offsets after d placements."""

    rank: Ints
    offsets: Ints
    floor: Ints
    chosen: Ints
    depth: Ints
    section_floor: Ints
    section_bytes: Ints


def is_searchable(layout: Layout) -> bool:
    return len(layout.size) <= _MOST_BUFFERS and len(layout.lower) <= _MOST_PIECES


def rules_of(layout: Layout) -> Rules:
    owner = owners(layout)
    meet = (layout.lower[:, None] < layout.upper) & (layout.lower < layout.upper[:, None])
    below, above = np.nonzero(meet & (owner[:, None] != owner))
    clearance = layout.top[below] - layout.bottom[above]
    rise = np.full((len(layout.size),) * 2, _APART)
    np.maximum.at(rise, (owner[below], owner[above]), clearance)
    pinned = np.argsort(layout.fixed)[np.count_nonzero(layout.fixed == FREE) :]
    return Rules(rise, pinned, owner, bool((clearance > 0).all()))


def descent_of(layout: Layout, order: Ints) -> Descent:
    rows, sections = np.count_nonzero(layout.fixed == FREE) + 1, layout.upper.max(initial=0)
    return Descent(
        rank=np.argsort(order),
        offsets=layout.fixed.copy(),
        floor=np.zeros((rows, len(order)), np.int64),
        chosen=np.full(rows, FREE),
        depth=np.zeros(1, np.int64),
        section_floor=np.zeros(sections, np.int64),
        section_bytes=np.zeros(sections, np.int64),
    )


@compiled
def descend(layout: Layout, rules: Rules, search: Descent, capacity: int, steps: int) -> int:
    """Go on for at most so many steps. When it is PACKED, `search.offsets` is the packing."""
    depth: int = search.depth[0]
    for buffer in range(len(layout.size)):
        search.floor[0, buffer] = _lifted(layout, rules, buffer, 0)
    for _ in range(steps):
        if depth == len(search.chosen) - 1:
            return PACKED
        buffer = _next_choice(layout, search, depth, capacity)
        if buffer == FREE:
            if depth == 0:
                return IMPOSSIBLE
            depth -= 1
            search.offsets[search.chosen[depth]] = FREE
            continue
        search.chosen[depth] = buffer
        _place(layout, rules, search, depth, buffer)
        if _has_room(layout, rules, search, depth + 1, capacity):
            depth += 1
            search.chosen[depth] = FREE
        else:
            search.offsets[buffer] = FREE
    search.depth[0] = depth
    return PAUSED


@inner
def _next_choice(layout: Layout, search: Descent, depth: int, capacity: int) -> int:
    """The next buffer after the last one tried here or, if none was, after the last one placed."""
    last, past = search.chosen[depth], (-1, -1)
    if last != FREE:
        past = (search.floor[depth, last], search.rank[last])
    elif depth:
        last = search.chosen[depth - 1]
        past = (search.offsets[last], search.rank[last])
    best, best_key, lowest_top = FREE, (_FAR, 0), _FAR
    for buffer in range(len(layout.size)):
        if search.offsets[buffer] == FREE:
            key = (search.floor[depth, buffer], search.rank[buffer])
            if key[0] + layout.size[buffer] > capacity:
                return FREE
            lowest_top = min(lowest_top, key[0] + layout.size[buffer])
            if past < key < best_key:
                best, best_key = buffer, key
    return best if best_key[0] < lowest_top else FREE


@inner
def _place(layout: Layout, rules: Rules, search: Descent, depth: int, buffer: int) -> None:
    offset = search.offsets[buffer] = search.floor[depth, buffer]
    for other in range(len(layout.size)):
        floor, needed = search.floor[depth, other], offset + rules.rise[buffer, other]
        if needed > floor and search.offsets[other] == FREE:
            floor = _lifted(layout, rules, other, needed)
        search.floor[depth + 1, other] = floor


@inner
def _lifted(layout: Layout, rules: Rules, buffer: int, floor: int) -> int:
    """The lowest aligned offset from `floor` on that is clear of the fixed buffers."""
    offset, moved = aligned(floor, layout.alignment[buffer]), True
    while moved:
        moved = False
        for other in rules.pinned:
            above = layout.fixed[other] + rules.rise[other, buffer]
            if layout.fixed[other] - rules.rise[buffer, other] < offset < above:
                offset, moved = aligned(above, layout.alignment[buffer]), True
    return offset


@inner
def _has_room(layout: Layout, rules: Rules, search: Descent, depth: int, capacity: int) -> bool:
    level = search.offsets[search.chosen[depth - 1]]
    floors, needs = search.section_floor, search.section_bytes
    for section in range(len(floors)):
        floors[section], needs[section] = capacity, 0
    for piece in range(len(rules.owner)):
        if search.offsets[rules.owner[piece]] == FREE:
            floor = max(search.floor[depth, rules.owner[piece]], level) + layout.bottom[piece]
            held = layout.top[piece] - layout.bottom[piece]
            for section in range(layout.lower[piece], layout.upper[piece]):
                floors[section] = min(floors[section], floor)
                needs[section] += held
    for buffer in rules.pinned:
        for piece in range(layout.first_piece[buffer], layout.first_piece[buffer + 1]):
            for section in range(layout.lower[piece], layout.upper[piece]):
                if layout.fixed[buffer] + layout.bottom[piece] >= floors[section]:
                    needs[section] += layout.top[piece] - layout.bottom[piece]
    highest = 0
    for section in range(len(floors)):
        highest = max(highest, floors[section] + needs[section])
    return highest <= capacity
