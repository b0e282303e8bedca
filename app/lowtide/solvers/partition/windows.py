"""Two sweeps of a window whose ends only move forwards."""

import numpy as np

from lowtide.solvers.compiling import Ints, compiled, inner
from lowtide.solvers.partition.chain import Chain

UNREACHABLE = 1 << 62

_ROOT = 1
_TOTAL, _HIGHEST = 0, 1


@compiled
def earliest_starts(chain: Chain, limit_bytes: int) -> Ints:
    """For each end, the first step from which a stage keeps to the limit: the end itself if none.

    A tree over the moments holds how the window's live bytes change. Each of its nodes knows its
    total and its highest running sum, so the root knows the peak. The cost is O(touches * log n).
    """
    steps = len(chain.cost)
    leaves = 1
    for upper in chain.upper:
        while leaves <= upper:
            leaves *= 2
    tree = np.zeros((2 * leaves, 2), np.int64)
    touchers = np.zeros(len(chain.upper), np.int64)
    starts = np.zeros(steps + 1, np.int64)
    start = 0
    for step in range(steps):
        _count(chain, tree, touchers, step, 1)
        while tree[_ROOT, _HIGHEST] > limit_bytes:
            _count(chain, tree, touchers, start, -1)
            start += 1
        starts[step + 1] = start
    return starts


@inner
def _count(chain: Chain, tree: Ints, touchers: Ints, step: int, sign: int) -> None:
    """Take a step into the window, or out of it."""
    for at in range(chain.touch_start[step], chain.touch_start[step + 1]):
        block = chain.touches[at]
        was_held = touchers[block] > 0
        touchers[block] += sign
        if was_held != (touchers[block] > 0):
            _change(tree, chain.lower[block], sign * chain.size_bytes[block])
            _change(tree, chain.upper[block], -sign * chain.size_bytes[block])


@inner
def _change(tree: Ints, moment: int, by_bytes: int) -> None:
    node = len(tree) // 2 + moment
    tree[node, _TOTAL] += by_bytes
    tree[node, _HIGHEST] = tree[node, _TOTAL]
    while node > _ROOT:
        node //= 2
        left, right = 2 * node, 2 * node + 1
        tree[node, _TOTAL] = tree[left, _TOTAL] + tree[right, _TOTAL]
        tree[node, _HIGHEST] = max(tree[left, _HIGHEST], tree[left, _TOTAL] + tree[right, _HIGHEST])


@compiled
def window_minima(values: Ints, starts: Ints) -> Ints:
    """For each end, the least of `values[starts[end] : end]`, from a queue of rising values."""
    minima = np.empty(len(values), np.int64)
    queue = np.empty(len(values), np.int64)
    head = tail = 0
    for end in range(len(values)):
        while head < tail and queue[head] < starts[end]:
            head += 1
        minima[end] = values[queue[head]] if head < tail else UNREACHABLE
        while head < tail and values[queue[tail - 1]] >= values[end]:
            tail -= 1
        queue[tail] = end
        tail += 1
    return minima
