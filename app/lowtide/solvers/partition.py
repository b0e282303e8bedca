"""Cuts a chain of steps into stages: the largest holds least, and then the fewest bytes cross.

A longer stage never holds less. So a limit can be kept if stages that are each as long as it allows
cover the chain, and bisection finds the least such limit. Within it, dynamic programming finds the
cheapest cuts. The answer is exact, and costs O(touches * log n * log bytes + stages * n).
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Floats, Ints, compiled, inner

_UNREACHABLE = 1 << 62

_ROOT = 1
_TOTAL, _HIGHEST = 0, 1


class Chain(NamedTuple):
    """A stage is a run of steps. It holds the blocks that they touch, each while that is live.

    A block is live whenever a step touches it, and a weight is a block that is always live. So a
    stage never holds less for having one more step, at either end. A step may last several moments.
    """

    touch_start: Ints
    """Step `s` touches the blocks `touches[touch_start[s] : touch_start[s + 1]]`."""
    touches: Ints
    lower: Ints
    upper: Ints
    """A block is live from the moment `lower` until just before `upper`."""
    size_bytes: Ints
    crossing_bytes: Ints
    """What passes a cut just before each step, and after the last one."""
    cost: Floats


def held_bytes(chain: Chain, start: int, end: int) -> int:
    """The most that the stage of the steps from `start` until before `end` holds at once."""
    blocks = np.unique(chain.touches[chain.touch_start[start] : chain.touch_start[end]])
    moments = np.concatenate([chain.upper[blocks], chain.lower[blocks]])
    changes = np.concatenate([-chain.size_bytes[blocks], chain.size_bytes[blocks]])
    return int(changes[np.argsort(moments, kind="stable")].cumsum().max(initial=0))


def best_bounds(chain: Chain, stages: int) -> list[int]:
    """Each stage's first step, then the chain's length, which must be at least `stages`."""
    limits = range(held_bytes(chain, 0, len(chain.cost)))
    least = bisect_left(limits, True, key=lambda at: _covers(_earliest_starts(chain, at), stages))
    starts = _earliest_starts(chain, least)
    return _traced_back(chain, starts, _least_crossings(chain, starts, stages))


def _covers(starts: Ints, stages: int) -> bool:
    end = len(starts) - 1
    for _ in range(stages):
        end = starts[end]
    return end == 0


def _least_crossings(chain: Chain, starts: Ints, stages: int) -> list[Ints]:
    """Row `k` has, for each step, the fewest bytes that cross until stage `k` begins with it."""
    rows = [np.where(np.arange(len(starts)) == 0, 0, _UNREACHABLE)]
    for _ in range(stages - 1):
        rows.append(
            np.minimum(_window_minima(rows[-1], starts) + chain.crossing_bytes, _UNREACHABLE)
        )
    return rows


def _traced_back(chain: Chain, starts: Ints, rows: list[Ints]) -> list[int]:
    """Among equally good cuts, the one that shares the work most evenly, for a small bubble."""
    work = np.concatenate([[0.0], chain.cost.cumsum()])
    bounds = [len(chain.cost)]
    for stage, row in reversed(list(enumerate(rows))):
        end = bounds[-1]
        window = row[starts[end] : end]
        best = starts[end] + np.flatnonzero(window == window.min())
        even = work[end] * stage / (stage + 1)
        bounds.append(int(best[np.abs(work[best] - even).argmin()]))
    return bounds[::-1]


@compiled
def _earliest_starts(chain: Chain, limit_bytes: int) -> Ints:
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
def _window_minima(values: Ints, starts: Ints) -> Ints:
    """For each end, the least of `values[starts[end] : end]`, from a queue of rising values."""
    minima = np.empty(len(values), np.int64)
    queue = np.empty(len(values), np.int64)
    head = tail = 0
    for end in range(len(values)):
        while head < tail and queue[head] < starts[end]:
            head += 1
        minima[end] = values[queue[head]] if head < tail else _UNREACHABLE
        while head < tail and values[queue[tail - 1]] >= values[end]:
            tail -= 1
        queue[tail] = end
        tail += 1
    return minima
