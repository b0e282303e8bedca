"""Times runs on a machine whose speed drifts, as a shared one's does by a quarter within seconds.

A fixed piece of arithmetic is timed before and after each run. Times that are divided by that
*slowness* compare to within a few percent, even if they were taken a minute apart. Only the child
imports this.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

_MATRIX = np.ones((192, 192), np.float32)
_PRODUCTS = 80
_NOMINAL_SECONDS = 0.01

_LEAST_LAP_SECONDS = 0.01
_MOST_WAITING_SHARE = 0.1


class Lap(NamedTuple):
    seconds: float
    slowness: float
    is_disturbed: bool
    """The process's threads had to wait for cores, so the wall time means little."""

    @property
    def work(self) -> float:
        return self.seconds / self.slowness


def slowness() -> float:
    start = time.thread_time()
    for _ in range(_PRODUCTS):
        np.matmul(_MATRIX, _MATRIX)
    return max(time.thread_time() - start, 1e-6) / _NOMINAL_SECONDS


def lap(run: Callable[[], float]) -> Lap:
    """`run` gives its own time. One that is very short is repeated, and the fastest counts."""
    before = slowness()
    started, waited = time.monotonic(), _waited_seconds()
    seconds = run()
    while (elapsed := time.monotonic() - started) < _LEAST_LAP_SECONDS:
        seconds = min(seconds, run())
    is_disturbed = _waited_seconds() - waited > _MOST_WAITING_SHARE * elapsed
    return Lap(seconds, (before + slowness()) / 2, is_disturbed)


def _waited_seconds() -> float:
    """How long this process's threads have been ready to run and had no core. Linux only."""
    tasks = Path("/proc/self/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[1]) for task in tasks) / 1e9
