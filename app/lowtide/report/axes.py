"""Round numbers for axes."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Tick:
    at: float
    """In pixels from the top, or in percent from the left."""
    label: str


def byte_levels(most_bytes: int, most_lines: int) -> range:
    """From 0 to at most `most_bytes`, a power of two apart: round in KiB, MiB and GiB."""
    return range(0, most_bytes + 1, 1 << (most_bytes // most_lines).bit_length())


def round_spacing(span: float, most_lines: int) -> float:
    """1, 2 or 5 times a power of ten."""
    least = span / most_lines
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
