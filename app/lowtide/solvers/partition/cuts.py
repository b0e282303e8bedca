"""The exact best cut of a chain: the smallest largest stage, then the fewest bytes that cross.

A longer stage never holds less. So a limit can be kept if stages that are each as long as it allows
cover the chain, and bisection finds the least one. Within that limit, dynamic programming finds the
cheapest cuts. The cost is O(touches * log n * log bytes + stages * n).
"""

from bisect import bisect_left

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.partition.chain import Chain, held_bytes
from lowtide.solvers.partition.windows import UNREACHABLE, earliest_starts, window_minima


def best_bounds(chain: Chain, stages: int) -> list[int]:
    """Each stage's first step, then the chain's length, which must be at least `stages`."""
    limits = range(held_bytes(chain, 0, len(chain.cost)))
    least = bisect_left(limits, True, key=lambda at: _covers(earliest_starts(chain, at), stages))
    starts = earliest_starts(chain, least)
    return _traced_back(chain, starts, _least_crossings(chain, starts, stages))


def _covers(starts: Ints, stages: int) -> bool:
    end = len(starts) - 1
    for _ in range(stages):
        end = starts[end]
    return end == 0


def _least_crossings(chain: Chain, starts: Ints, stages: int) -> list[Ints]:
    """Row `k` has, for each step, the fewest bytes that cross until stage `k` begins with it."""
    rows = [np.where(np.arange(len(starts)) == 0, 0, UNREACHABLE)]
    for _ in range(stages - 1):
        rows.append(np.minimum(window_minima(rows[-1], starts) + chain.crossing_bytes, UNREACHABLE))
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
