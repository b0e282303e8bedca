"""The packing problem and its solution, as arrays."""

from typing import NamedTuple, Self

import numpy as np

from lowtide.solvers.jit import Ints

NO_LIMIT = 2**62


class Problem(NamedTuple):
    """Buffers of positive size, sorted by `lower`, each live over the sections [lower, upper).

    A section is a stretch of time in which no buffer starts or ends. Sizes are multiples of the
    alignment, so every sum of them is an aligned offset.
    """

    lower: Ints
    upper: Ints
    size: Ints

    @classmethod
    def in_sections(cls, lower: Ints, upper: Ints, size: Ints) -> Self:
        """From lifetimes in steps, sorted by `lower`."""
        sections = np.unique(np.concatenate((lower, upper)), return_inverse=True)[1]
        return cls(sections[: len(lower)], sections[len(lower) :], size)


class Packed(NamedTuple):
    offsets: Ints
    least_bytes: int
    """Proven: no arena is smaller."""


def arena_bytes(size: Ints, offsets: Ints) -> int:
    return int((offsets + size).max(initial=0))


def mirrored(problem: Problem) -> tuple[Problem, Ints]:
    """The problem with time reversed, and which of the original buffers each of its own is."""
    rows = np.lexsort((problem.size, -problem.lower, -problem.upper))
    end = problem.upper.max()
    return Problem(end - problem.upper[rows], end - problem.lower[rows], problem.size[rows]), rows


def load_bytes(problem: Problem) -> Ints:
    """The bytes live in each section. Their maximum is the lower bound."""
    change = np.zeros(problem.upper.max(initial=0) + 1, dtype=np.int64)
    np.add.at(change, problem.lower, problem.size)
    np.add.at(change, problem.upper, -problem.size)
    return np.cumsum(change)


def leaf_count(items: int) -> int:
    """The leaves of a binary tree over so many items. Node n has the children 2n and 2n + 1."""
    return 1 << (items - 1).bit_length()
