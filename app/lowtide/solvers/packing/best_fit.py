"""Best fit: take buffers in a given order, and put each in the tightest gap that holds it.

A tree over the buffers holds the latest end among those placed, so finding the k placed buffers
that share time with one more, and the gaps between them, costs O(k log n).
"""

import time

import numpy as np

from lowtide.solvers.deadline import Deadline
from lowtide.solvers.jit import Ints, compiled
from lowtide.solvers.packing.problem import Problem, leaf_count

_BATCH = 64


def best_fit(problem: Problem, order: Ints, limit_bytes: int, deadline: Deadline) -> Ints | None:
    """None as soon as the arena reaches `limit_bytes`, or the deadline is out of reach."""
    offsets = np.zeros_like(problem.size)
    latest_upper = np.zeros(2 * leaf_count(len(order)), dtype=np.int64)
    starts, ends = np.empty_like(offsets), np.empty_like(offsets)
    started = time.monotonic()
    for done, buffer in enumerate(order.tolist(), 1):
        count = _neighbours(problem, offsets, latest_upper, buffer, starts, ends)
        # numpy's vectorized sort is several times faster than numba's, and needs no compiling.
        starts[:count].sort()
        ends[:count].sort()
        top = _place(problem, offsets, latest_upper, buffer, starts[:count], ends[:count])
        is_late = done % _BATCH == 0 and _late(started, done / len(order), deadline)
        if top >= limit_bytes or is_late:
            return None
    return offsets


def _late(started: float, share_done: float, deadline: Deadline) -> bool:
    """Later buffers have more neighbours, so the pace so far is the best that can be hoped for."""
    seconds_to_go = (time.monotonic() - started) * (1 / share_done - 1) if share_done > 0.05 else 0
    return deadline.seconds_left <= seconds_to_go


@compiled
def _neighbours(
    problem: Problem, offsets: Ints, latest_upper: Ints, buffer: int, starts: Ints, ends: Ints
) -> int:
    """List the byte ranges of the placed buffers that are live with this one, and count them."""
    leaves = len(latest_upper) // 2
    count, node = 0, 1
    while node:
        if latest_upper[node] > problem.lower[buffer]:
            if node < leaves:
                node *= 2
                continue
            other = node - leaves
            if problem.lower[other] >= problem.upper[buffer]:
                break
            starts[count], ends[count] = offsets[other], offsets[other] + problem.size[other]
            count += 1
        # On to the next subtree to the right; climbing past the root ends the walk.
        while node & 1:
            node >>= 1
        node += node > 0
    return count


@compiled
def _place(
    problem: Problem, offsets: Ints, latest_upper: Ints, buffer: int, starts: Ints, ends: Ints
) -> int:
    """Place the buffer and return its top. A gap opens where as many ranges end as have begun."""
    size: int = problem.size[buffer]
    best, best_gap, floor = -1, 0, 0
    for at in range(len(starts)):
        gap = starts[at] - floor
        if gap >= size and (best < 0 or gap < best_gap):
            best, best_gap = floor, gap
        floor = ends[at]
    offset = floor if best < 0 else best
    offsets[buffer] = offset
    node = len(latest_upper) // 2 + buffer
    while node:
        latest_upper[node] = max(latest_upper[node], problem.upper[buffer])
        node >>= 1
    return offset + size
