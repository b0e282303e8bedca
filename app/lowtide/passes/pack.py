"""Give each buffer an offset in one arena."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lowtide.graph.buffers import BufferList
from lowtide.solvers.packing.pool import pool as pool_by_size
from lowtide.solvers.packing.portfolio import smallest_arena
from lowtide.solvers.packing.problem import Problem


def pack(
    buffers: BufferList, *, alignment: int, budget_bytes: int | None, deadline: float
) -> NDArray[np.int64]:
    """Offsets for the smallest arena found, which is never larger than the pool's.

    The search ends at the lower bound, within the budget, or at `deadline` (time.monotonic()).
    """
    solver = partial(smallest_arena, budget_bytes=budget_bytes or 0, deadline=deadline)
    candidates = (pool(buffers, alignment=alignment),) if alignment > 1 else ()
    # The solver compares padded sizes, but the topmost buffer's padding is no part of the arena.
    return min(
        (*candidates, _solve(solver, buffers, alignment)),
        key=lambda offsets: int((offsets + buffers.size)[buffers.occupying].max(initial=0)),
    )


def pool(buffers: BufferList, *, alignment: int) -> NDArray[np.int64]:
    """The baseline's offsets: a buffer only ever reuses a freed one of its own padded size."""
    return _solve(pool_by_size, buffers, alignment)


def _solve(
    solver: Callable[[Problem], NDArray[np.int64]], buffers: BufferList, alignment: int
) -> NDArray[np.int64]:
    """Sorting on every column makes the arena independent of the order of the rows."""
    rows = np.lexsort((buffers.size, buffers.upper, buffers.lower))
    rows = rows[buffers.occupying[rows]]
    padded = -(-buffers.size[rows] // alignment) * alignment
    offsets = np.zeros(len(buffers), dtype=np.int64)
    offsets[rows] = solver(Problem.in_sections(buffers.lower[rows], buffers.upper[rows], padded))
    return offsets
