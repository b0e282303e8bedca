"""The classic planner, and the baseline: a buffer only reuses a freed one that is just like it."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from lowtide.graph.buffers import BufferList
from lowtide.passes.pack import pool


def pool_by_form(
    buffers: BufferList, forms: Mapping[str, str], *, alignment: int
) -> NDArray[np.int64]:
    """A pool for each type and shape, one above another. Buffers with no form go by their size."""
    if not forms:
        return pool(buffers, alignment=alignment)
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for row in np.flatnonzero(buffers.occupying).tolist():
        groups[forms.get(buffers.ids[row], "")].append(row)
    offsets, top = np.zeros(len(buffers), dtype=np.int64), 0
    for rows in groups.values():
        alike = BufferList.of(buffers[row] for row in rows)
        offsets[rows] = top + pool(alike, alignment=alignment)
        top = -(-int((offsets[rows] + alike.size).max()) // alignment) * alignment
    return offsets
