"""Times actions in turns, so that a busy spell of the machine falls on all of them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

Action = Callable[[], object]
Clock = Callable[[], float]


@dataclass(frozen=True)
class Timing:
    median_seconds: float
    least_seconds: float
    most_seconds: float
    ratio: float
    """The median over rounds of its time over the first action's."""


def seconds(action: Action, clock: Clock = time.perf_counter) -> float:
    started = clock()
    action()
    return clock() - started


def in_turns(
    actions: Sequence[Action], rounds: int, *, warm_ups: int = 0, clock: Clock = time.perf_counter
) -> list[Timing]:
    timed = [[seconds(action, clock) for action in actions] for _ in range(warm_ups + rounds)]
    by_action = list(zip(*timed[warm_ups:], strict=True))
    return [_timing(own, by_action[0]) for own in by_action]


def _timing(own: Sequence[float], first: Sequence[float]) -> Timing:
    ratios = (mine / theirs for mine, theirs in zip(own, first, strict=True))
    return Timing(median(own), min(own), max(own), median(ratios))
