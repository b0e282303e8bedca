"""Live bytes at each slot of a schedule, and how far they pass a budget in all.

Slots come in blocks that share an offset and know their highest. A change over a range then costs
one step for each block, and a slot-by-slot look only at the blocks that reach the budget.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.compiling import Ints, inner

BLOCK = 32


class Profile(NamedTuple):
    """Slot s holds `local[s] + offset[s // BLOCK]` bytes. `highest` is of `local`."""

    local: Ints
    offset: Ints
    highest: Ints


def blank_profile(slots: int) -> Profile:
    blocks = slots // BLOCK + 1
    return Profile(*(np.zeros(length, np.int64) for length in (blocks * BLOCK, blocks, blocks)))


@inner
def added_excess(profile: Profile, first: int, stop: int, change: int, budget_bytes: int) -> float:
    """What the bytes above the budget, summed over slots, would grow by."""
    total = 0.0
    for block in range(first // BLOCK, (stop - 1) // BLOCK + 1):
        room = budget_bytes - profile.offset[block]
        if profile.highest[block] + max(change, 0) > room:
            added = 0
            for slot in range(max(first, block * BLOCK), min(stop, (block + 1) * BLOCK)):
                over = profile.local[np.uint64(slot)] - room
                added += max(over + change, 0) - max(over, 0)
            total += added
    return total


@inner
def add(profile: Profile, first: int, stop: int, change: int) -> None:
    for block in range(first // BLOCK, (stop - 1) // BLOCK + 1):
        begin, end = block * BLOCK, (block + 1) * BLOCK
        if first <= begin and end <= stop:
            profile.offset[block] += change
            continue
        highest = -(1 << 62)
        for slot in range(begin, end):
            held = profile.local[np.uint64(slot)] + (change if first <= slot < stop else 0)
            profile.local[np.uint64(slot)], highest = held, max(highest, held)
        profile.highest[block] = highest


@inner
def peak(profile: Profile) -> tuple[int, int]:
    """The most bytes, and the middle of a block that holds them."""
    most, where = 0, 0
    for block in range(len(profile.offset)):
        if profile.highest[block] + profile.offset[block] > most:
            most, where = profile.highest[block] + profile.offset[block], block
    return most, where * BLOCK + BLOCK // 2
