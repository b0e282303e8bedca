"""The size policy of chunking: which tensors exist only in pieces, and how long a step is."""

import math
from bisect import bisect_left
from collections.abc import Callable, Set
from dataclasses import dataclass

NEGLIGIBLE_SHARE = 1 / 1024
"""Tensors below this share of the largest have no class."""


@dataclass(frozen=True)
class SizePolicy:
    keep_bytes: int
    """The largest tensor that is kept whole."""
    chunk_bytes: int
    """What a loop's pieces should stay within."""


def size_classes(sizes: Set[int], ratio: float, most: int) -> list[int]:
    """The largest sizes that tensors come in, falling. The last lies below all that matter.

    Tensors within `ratio` of each other are of one class.
    """
    classes = [max(sizes, default=0)]
    for size in sorted(sizes, reverse=True):
        is_new = size * ratio < classes[-1] and size > NEGLIGIBLE_SHARE * classes[0]
        if is_new and len(classes) < most:
            classes.append(size)
    return [*classes, classes[-1] // 2]


def shortest_step(steps: range, is_affordable: Callable[[int], bool]) -> int:
    """The shortest step that is affordable, or else the longest of all."""
    return steps[min(bisect_left(steps, True, key=is_affordable), len(steps) - 1)]


def longest_step(steps: range, is_too_wide: Callable[[int], bool]) -> int:
    """The longest step that is not too wide, or else the shortest of all."""
    return steps[max(bisect_left(steps, True, key=is_too_wide) - 1, 0)]


def balanced_step(rows: int, longest: int, granule: int = 1, *, seeks_divisor: bool) -> int:
    """The shortest step with as many trips as `longest` or, if one is near, a divisor of `rows`."""
    shortest = math.ceil(rows / math.ceil(rows / longest) / granule) * granule
    near = range(shortest, shortest * 3 // 4, -granule) if seeks_divisor else ()
    return next((step for step in near if rows % step == 0), shortest)
