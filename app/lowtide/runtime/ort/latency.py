"""How much slower one session is than another, with the noise stated."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

LEAST_PAIRS = 3
MOST_PAIRS = 400
CLOCK_TICK_SECONDS = 1e-7
NORMAL_QUANTILE_95 = 1.96
SURE_FROM_PAIRS = 6
"""With fewer, even the whole range of the ratios misses their true median over 5% of the time."""
EARLY_MARGIN = 1.1
"""How far from the threshold so few ratios must all lie to settle the question."""

Timed = Callable[[], float]
"""Runs a model once, and gives the seconds that it took."""


@dataclass(frozen=True)
class Ratio:
    """The median of paired ratios and its 95% interval, which for a few pairs is their range."""

    median: float
    low: float
    high: float


def paired_ratio(
    candidate: Timed, reference: Timed, *, seconds: float, threshold: float | None = None
) -> Ratio:
    """Time pairs of runs for about `seconds`, or until it is clear how `threshold` compares.

    A pair shares the machine's load, and the two take turns at going first. One pair before
    them does not count, because first runs are slower.
    """
    _first_over_second(candidate, reference)
    deadline = time.monotonic() + seconds
    ratios: list[float] = []
    while len(ratios) < LEAST_PAIRS or not (
        len(ratios) >= MOST_PAIRS or time.monotonic() >= deadline or _settled(ratios, threshold)
    ):
        if len(ratios) % 2:
            ratios.append(1 / _first_over_second(reference, candidate))
        else:
            ratios.append(_first_over_second(candidate, reference))
    return _summary(ratios)


def _first_over_second(first: Timed, second: Timed) -> float:
    return max(first(), CLOCK_TICK_SECONDS) / max(second(), CLOCK_TICK_SECONDS)


def _summary(ratios: Sequence[float]) -> Ratio:
    """The interval is the sign test's, so outliers can't move it and no distribution is assumed."""
    ordered, count = sorted(ratios), len(ratios)
    trimmed = max(0, math.floor((count - 1 - NORMAL_QUANTILE_95 * math.sqrt(count)) / 2))
    return Ratio(statistics.median(ordered), ordered[trimmed], ordered[-1 - trimmed])


def _settled(ratios: Sequence[float], threshold: float | None) -> bool:
    if threshold is None:
        return False
    ratio = _summary(ratios)
    margin = 1.0 if len(ratios) >= SURE_FROM_PAIRS else EARLY_MARGIN
    return ratio.high * margin < threshold or ratio.low > threshold * margin
