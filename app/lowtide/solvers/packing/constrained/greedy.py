"""Two greedy packers that keep the constraints. Each takes the buffers in a given order."""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Ints, compiled, inner
from lowtide.solvers.packing.constrained.layout import FREE, Layout, aligned, fixed_first, owners
from lowtide.solvers.packing.problem import leaf_count

_BATCH = 256


class _Placed(NamedTuple):
    offsets: Ints
    owner: Ints
    by_time: Ints
    leaf_of: Ints
    latest_upper: Ints


class _Ranges(NamedTuple):
    """Offsets that are ruled out, [start, end) for each neighbour. Kept as a heap by start."""

    start: Ints
    end: Ints
    neighbour: Ints
    slot_of: Ints


def first_fit(layout: Layout, order: Ints, limit_bytes: int, deadline: Deadline) -> Ints | None:
    """Put each buffer at the lowest allowed offset. None at `limit_bytes` or at the deadline.

    Each placed neighbour rules out one range of offsets. A tree over the pieces, in order of time,
    holds the latest end among those placed, so finding k neighbours costs O(k log n).
    """
    by_time = np.argsort(layout.lower, kind="stable")
    leaves = leaf_count(max(len(by_time), 1))
    tree, leaf_of = np.zeros(2 * leaves, np.int64), leaves + np.argsort(by_time)
    placed = _Placed(layout.fixed.copy(), owners(layout), by_time, leaf_of, tree)
    ranges = _Ranges(*np.zeros((4, len(layout.size)), np.int64))
    queue = fixed_first(layout, order)
    for done in range(0, len(order), _BATCH):
        if deadline.has_passed:
            return None
        if _place(layout, placed, ranges, queue[done : done + _BATCH]) >= limit_bytes:
            return None
    return placed.offsets


@compiled
def _place(layout: Layout, placed: _Placed, ranges: _Ranges, buffers: Ints) -> int:
    """Return the highest top among them."""
    highest = 0
    for buffer in buffers:
        first, past = layout.first_piece[buffer], layout.first_piece[buffer + 1]
        if placed.offsets[buffer] == FREE:
            count = 0
            for piece in range(first, past):
                count = _rule_out(layout, placed, ranges, piece, count)
            placed.offsets[buffer] = _lowest(ranges, count, layout.alignment[buffer])
        highest = max(highest, placed.offsets[buffer] + layout.size[buffer])
        for piece in range(first, past):
            node = placed.leaf_of[piece]
            while node:
                placed.latest_upper[node] = max(placed.latest_upper[node], layout.upper[piece])
                node >>= 1
    return highest


@inner
def _rule_out(layout: Layout, placed: _Placed, ranges: _Ranges, piece: int, count: int) -> int:
    """Add or widen a range for each placed piece that is live with this one. Return the count."""
    leaves, node = len(placed.latest_upper) // 2, 1
    while node:
        if placed.latest_upper[node] > layout.lower[piece]:
            if node < leaves:
                node *= 2
                continue
            other = placed.by_time[node - leaves]
            if layout.lower[other] >= layout.upper[piece]:
                break
            neighbour = placed.owner[other]
            start = placed.offsets[neighbour] + layout.bottom[other] - layout.top[piece] + 1
            end = placed.offsets[neighbour] + layout.top[other] - layout.bottom[piece]
            slot = ranges.slot_of[neighbour]
            if slot < count and ranges.neighbour[slot] == neighbour:
                start, end = min(start, ranges.start[slot]), max(end, ranges.end[slot])
            else:
                slot, count = count, count + 1
                ranges.slot_of[neighbour], ranges.neighbour[slot] = slot, neighbour
            ranges.start[slot], ranges.end[slot] = start, end
        while node & 1:
            node >>= 1
        node += node > 0
    return count


@inner
def _lowest(ranges: _Ranges, count: int, alignment: int) -> int:
    for slot in range(count // 2 - 1, -1, -1):
        _sift(ranges, count, slot, ranges.start[slot], ranges.end[slot])
    offset = 0
    while count and ranges.start[0] <= offset:
        if ranges.end[0] > offset:
            offset = aligned(ranges.end[0], alignment)
        count -= 1
        _sift(ranges, count, 0, ranges.start[count], ranges.end[count])
    return offset


@inner
def _sift(ranges: _Ranges, count: int, slot: int, start: int, end: int) -> None:
    while 2 * slot + 1 < count:
        child = 2 * slot + 1
        if child + 1 < count and ranges.start[child + 1] < ranges.start[child]:
            child += 1
        if ranges.start[child] >= start:
            break
        ranges.start[slot], ranges.end[slot] = ranges.start[child], ranges.end[child]
        slot = child
    ranges.start[slot], ranges.end[slot] = start, end


def stack(layout: Layout, order: Ints) -> Ints:
    """Drop each buffer on top of the fixed ones and of those before it.

    It never fills a hole, but it takes O(n log n) on every input. A tree over the sections holds,
    at each node, the height that covers all of its range and the greatest height within it.
    """
    queue = fixed_first(layout, order)
    nodes = 2 * leaf_count(int(layout.upper.max(initial=0)) + 1)
    offsets = layout.fixed.copy()
    _drop_all(layout, queue, np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), offsets)
    return offsets


@compiled
def _drop_all(layout: Layout, order: Ints, covering: Ints, within: Ints, offsets: Ints) -> None:
    for buffer in order:
        first, past = layout.first_piece[buffer], layout.first_piece[buffer + 1]
        if offsets[buffer] == FREE:
            floor = 0
            for piece in range(first, past):
                height = _height(covering, within, layout.lower[piece], layout.upper[piece])
                floor = max(floor, height - layout.bottom[piece])
            offsets[buffer] = aligned(floor, layout.alignment[buffer])
        for piece in range(first, past):
            top = offsets[buffer] + layout.top[piece]
            _cover(covering, within, layout.lower[piece], layout.upper[piece], top)


@inner
def _height(covering: Ints, within: Ints, lower: int, upper: int) -> int:
    left, right = lower + len(within) // 2, upper + len(within) // 2
    first, last, height = left, right - 1, 0
    while first:
        height = max(height, covering[first], covering[last])
        if left < right:
            height = max(height, within[left] * (left & 1), within[right - 1] * (right & 1))
        left, right, first, last = (left + 1) >> 1, right >> 1, first >> 1, last >> 1
    return height


@inner
def _cover(covering: Ints, within: Ints, lower: int, upper: int, height: int) -> None:
    left, right = lower + len(within) // 2, upper + len(within) // 2
    first, last = left, right - 1
    while first:
        within[first], within[last] = max(within[first], height), max(within[last], height)
        if left < right and left & 1:
            covering[left], within[left] = max(covering[left], height), max(within[left], height)
        if left < right and right & 1:
            node = right - 1
            covering[node], within[node] = max(covering[node], height), max(within[node], height)
        left, right, first, last = (left + 1) >> 1, right >> 1, first >> 1, last >> 1
