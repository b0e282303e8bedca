"""The packing problem with constraints, as arrays."""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Ints, inner
from lowtide.solvers.packing.problem import Problem, load_bytes

FREE = -1


class Layout(NamedTuple):
    """Buffers, sorted by the start of their lifetimes, and the pieces that they hold.

    Of two buffers that hold bytes at the same time, one must lie above the other throughout.
    """

    size: Ints
    alignment: Ints
    fixed: Ints
    """An offset, or FREE."""
    first_piece: Ints
    """Buffer b has the pieces from first_piece[b] up to first_piece[b + 1]."""
    lower: Ints
    """For each piece, as are the rest: it holds [bottom, top) in the sections [lower, upper)."""
    upper: Ints
    bottom: Ints
    top: Ints


def owners(layout: Layout) -> Ints:
    return np.repeat(np.arange(len(layout.size)), np.diff(layout.first_piece))


def fixed_first(layout: Layout, order: Ints) -> Ints:
    """The order with its fixed buffers first, so that each free one can keep clear of them."""
    return order[np.argsort(layout.fixed[order] == FREE, kind="stable")]


def least_bytes(layout: Layout) -> int:
    load = load_bytes(Problem(layout.lower, layout.upper, layout.top - layout.bottom))
    return int(max(load.max(), (np.maximum(layout.fixed, 0) + layout.size).max()))


@inner
def aligned(offset: int, alignment: int) -> int:
    return (offset + alignment - 1) // alignment * alignment
