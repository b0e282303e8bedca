"""Drops buffers, in a given order, on top of the fixed ones and of each other.

It never fills a hole, but it takes O(n log n) on every input. A tree over the sections holds, at
each node, the height that covers all of its range and the greatest height within it.
"""

import numpy as np

from lowtide.solvers.compiling import Ints, compiled, inner
from lowtide.solvers.packing.constrained.layout import FREE, Layout, aligned, fixed_first
from lowtide.solvers.packing.problem import leaf_count


def stack(layout: Layout, order: Ints) -> Ints:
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
