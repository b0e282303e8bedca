"""Splits a problem into stretches of time that can be packed apart, at no loss.

Where no buffer lives across a step, the two sides do not interact. And a buffer that lives through
the whole of its stretch may as well lie at the bottom, after which the rest may split again.
"""

from dataclasses import dataclass

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.packing.problem import Problem

# Each round is a pass over all buffers, and nested lifetimes could ask for one round a buffer.
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Stretches:
    base: Ints
    """For each of the original buffers, its offset if it lies at a bottom, else its floor."""
    rows: Ints
    """The original buffers that are still to be packed."""
    rest: Problem
    """Those buffers."""
    starts: Ints
    """The first buffer of each stretch of `rest`, and then their number."""

    @property
    def floors(self) -> Ints:
        return self.base[self.rows[self.starts[:-1]]]

    def tops(self, offsets: Ints) -> Ints:
        """How high each stretch reaches, given the offsets of `rest` above their floors."""
        return self.floors + np.maximum.reduceat(offsets + self.rest.size, self.starts[:-1])

    def span(self, stretch: int) -> slice:
        return slice(self.starts[stretch], self.starts[stretch + 1])

    def problem(self, stretch: int) -> Problem:
        return Problem.in_sections(*(column[self.span(stretch)] for column in self.rest))

    def assembled(self, offsets: Ints) -> Ints:
        whole = self.base.copy()
        whole[self.rows] += offsets
        return whole


def split(problem: Problem) -> Stretches:
    base, rows = np.zeros_like(problem.size), np.arange(len(problem.size))
    for _ in range(_MOST_ROUNDS):
        lower, upper, size = (column[rows] for column in problem)
        starts = _starts(lower, upper)
        firsts, counts = starts[:-1], np.diff(starts)
        first, past_last = np.repeat(firsts, counts), np.repeat(starts[1:], counts)
        spanning = (lower == lower[first]) & (upper == np.maximum.accumulate(upper)[past_last - 1])
        if not spanning.any():
            break
        stacked = np.concatenate(([0], np.cumsum(size * spanning)))
        base[rows] += np.where(spanning, stacked[:-1], stacked[past_last]) - stacked[first]
        rows = rows[~spanning]
    rest = Problem.in_sections(*(column[rows] for column in problem))
    return Stretches(base, rows, rest, _starts(rest.lower, rest.upper))


def _starts(lower: Ints, upper: Ints) -> Ints:
    opens = np.ones(len(lower) + 1, dtype=np.bool_)
    opens[1:-1] = lower[1:] >= np.maximum.accumulate(upper)[:-1]
    return np.flatnonzero(opens)
