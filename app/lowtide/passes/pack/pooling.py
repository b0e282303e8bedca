"""The classic planner, and the baseline: a buffer only reuses a freed one that is just like it."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from lowtide.graph.buffers import NO_OFFSET, BufferList
from lowtide.passes.pack.posing import alignments_of, fixed_offsets, placed_rows, problem_of
from lowtide.solvers.compiling import Ints
from lowtide.solvers.packing.pool import pool as pool_by_size


def pool(buffers: BufferList, *, alignment: int) -> Ints:
    """The baseline's offsets: a buffer only ever reuses a freed one of its own padded size.

    It makes no use of gaps. Each alignment has a pool of its own, above all fixed buffers.
    """
    rows, fixed = placed_rows(buffers), fixed_offsets(buffers)
    offsets, alignments = np.maximum(fixed, 0), alignments_of(buffers, alignment)
    floor = int((fixed + buffers.size)[rows[fixed[rows] != NO_OFFSET]].max(initial=0))
    free = rows[fixed[rows] == NO_OFFSET]
    free = free[np.argsort(-alignments[free], kind="stable")]
    for group in filter(len, np.split(free, np.flatnonzero(np.diff(alignments[free])) + 1)):
        unit = int(alignments[group[0]])
        offsets[group] = -(-floor // unit) * unit + pool_by_size(problem_of(buffers, group, unit))
        floor = int((offsets[group] + buffers.size[group]).max())
    return offsets


def pool_by_form(buffers: BufferList, forms: Mapping[str, str], *, alignment: int) -> Ints:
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
