"""The classic planner, and the baseline: a buffer reuses a freed one of exactly its size."""

import heapq
from collections import defaultdict

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.packing.problem import Problem


def pool(problem: Problem) -> Ints:
    """O(n log n). Each size has a heap of its blocks, by when they come free."""
    blocks: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets: list[int] = []
    top = 0
    for lower, upper, size in zip(*(column.tolist() for column in problem), strict=True):
        same_size = blocks[size]
        if same_size and same_size[0][0] <= lower:
            offset = heapq.heappop(same_size)[1]
        else:
            offset, top = top, top + size
        heapq.heappush(same_size, (upper, offset))
        offsets.append(offset)
    return np.array(offsets, dtype=np.int64)
