"""Finds which buffer reuses which other buffer's bytes in a finished arena.

It sweeps through the buffers in order of time. The arena is a row of runs of bytes, each with its
last owner. A buffer cuts at most two runs and replaces those between with one, so n buffers give
at most 3n reuses, in O(n log n).
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Flags, Ints, compiled, inner

_NOBODY = -1


class Reuses(NamedTuple):
    """Buffer number `successor` is the next to use `size` bytes at `offset` after `previous`."""

    successor: Ints
    previous: Ints
    offset: Ints
    size: Ints


def find_reuses(lower: Ints, offset: Ints, size: Ints) -> Reuses:
    """Every reuse, in order of time. Each buffer must have at least one byte."""
    rows = np.argsort(lower, kind="stable")
    edges, at = np.unique(np.concatenate((offset, offset + size)), return_inverse=True)
    leaves = 1 << len(edges).bit_length()
    found = np.empty((3 * len(rows), 4), dtype=np.int64)
    owner, run_end = np.full(leaves, _NOBODY), np.full(leaves, leaves)
    tree = np.zeros(2 * leaves, np.bool_)
    count = _sweep(rows, at[: len(rows)], at[len(rows) :], owner, run_end, tree, found)
    successor, previous, start, end = found[:count].T
    return Reuses(successor, previous, edges[start], edges[end] - edges[start])


@compiled
def _sweep(
    rows: Ints, start: Ints, end: Ints, owner: Ints, run_end: Ints, tree: Flags, found: Ints
) -> int:
    """`tree` marks the edges where a run starts, and each subtree that has one."""
    count = 0
    _mark(tree, 0, True)
    for row in rows:
        for edge in (start[row], end[row]):
            run = _run_at(tree, edge)
            if run != edge:
                owner[edge], run_end[edge], run_end[run] = owner[run], run_end[run], edge
                _mark(tree, edge, True)
        run = start[row]
        while run < end[row]:
            if owner[run] != _NOBODY:
                found[count, 0], found[count, 1] = row, owner[run]
                found[count, 2], found[count, 3] = run, run_end[run]
                count += 1
            if run != start[row]:
                _mark(tree, run, False)
            run = run_end[run]
        owner[start[row]], run_end[start[row]] = row, end[row]
    return count


@inner
def _mark(tree: Flags, edge: int, starts: bool) -> None:
    at = len(tree) // 2 + edge
    while at and tree[at] != starts:
        tree[at] = starts
        starts = starts or tree[at ^ 1]
        at //= 2


@inner
def _run_at(tree: Flags, edge: int) -> int:
    """The last marked edge up to this one."""
    leaves = len(tree) // 2
    at = leaves + edge
    while not tree[at]:
        while at % 2 == 0:
            at //= 2
        at -= 1
    while at < leaves:
        at = 2 * at + 1 if tree[2 * at + 1] else 2 * at
    return at - leaves
