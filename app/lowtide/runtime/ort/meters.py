"""Measures work in this process: its resident memory, now and at its peak, and its time.

A shared machine's speed drifts by a quarter within seconds. So a fixed piece of arithmetic is timed
before and after each run. Times that are divided by that *slowness* compare to within a few
percent, even if they were taken a minute apart.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

STATUS = Path("/proc/self/status")
MAPPINGS = Path("/proc/self/smaps")
CLEAR_REFS = Path("/proc/self/clear_refs")
RESET_HIGH_WATER_MARK = "5"
SAMPLE_SECONDS = 0.0005

_MATRIX = np.ones((192, 192), np.float32)
_PRODUCTS = 80
_NOMINAL_SECONDS = 0.01

_LEAST_LAP_SECONDS = 0.01
_MOST_WAITING_SHARE = 0.1


def resident_bytes() -> int:
    if STATUS.exists():
        return _status_bytes("VmRSS")
    import psutil  # Only where there is no /proc: it would slow every child's start.

    return int(psutil.Process().memory_info().rss)


def mapped_bytes(folder: Path) -> int:
    """The resident pages of the folder's files. Without /proc, none are seen."""
    if not MAPPINGS.exists():
        return 0
    total, inside, prefix = 0, False, f" {folder.resolve()}/"
    for line in MAPPINGS.read_text(errors="replace").splitlines():
        field, _, rest = line.partition(" ")
        if not field.endswith(":"):
            inside = prefix in line
        elif inside and field == "Rss:":
            total += int(rest.split()[0]) * 1024
    return total


def release_free_heap() -> None:
    """Free heap that is still resident would be reused unseen, and hide an allocation."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    elif hasattr(libc, "malloc_zone_pressure_relief"):
        libc.malloc_zone_pressure_relief(None, ctypes.c_size_t(0))


def peak_bytes_during(work: Callable[[], object]) -> int:
    """The kernel's own high-water mark where it can be reset, else the largest sample."""
    try:
        CLEAR_REFS.write_text(RESET_HIGH_WATER_MARK)
    except OSError:
        return sampled_peak_bytes(work)
    work()
    return _status_bytes("VmHWM")


def sampled_peak_bytes(work: Callable[[], object]) -> int:
    peak = resident_bytes()
    done = threading.Event()

    def sample() -> None:
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, resident_bytes())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return max(peak, resident_bytes())


def _status_bytes(field: str) -> int:
    _, _, rest = STATUS.read_text().partition(f"\n{field}:")
    kibibytes = rest.split(maxsplit=1)[0]
    return int(kibibytes) * 1024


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
