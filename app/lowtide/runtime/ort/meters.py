"""Measures work in this process: its resident memory, now and at its peak, and its time.

A shared machine's speed drifts by a quarter within seconds. So a fixed piece of arithmetic is timed
before and after each run. Times that are divided by that *slowness* compare to within a few
percent, even if they were taken a minute apart.
"""

import ctypes
import mmap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

STATUS = Path("/proc/self/status")
MAPPINGS = Path("/proc/self/smaps")
RANGES = Path("/proc/self/maps")
CLEAR_REFS = Path("/proc/self/clear_refs")
RESET_HIGH_WATER_MARK = "5"
SAMPLE_SECONDS = 0.0005

_MATRIX = np.ones((192, 192), np.float32)
_PRODUCTS = 80
_NOMINAL_SECONDS = 0.01

_LEAST_LAP_SECONDS = 0.01
_MOST_WAITING_SHARE = 0.1


class Peak(NamedTuple):
    resident_bytes: int
    private_bytes: int
    """What no file backs, so that the kernel can't drop it."""
    used_bytes: int
    """The resident ones, without mapped weights and without the heap that loading left free."""


def resident_bytes() -> int:
    if STATUS.exists():
        return _status_bytes("VmRSS")
    import psutil  # Only where there is no /proc: it would slow every child's start.

    return int(psutil.Process().memory_info().rss)


def shared_bytes() -> int:
    """The resident pages that files back. Without /proc, none are seen."""
    return _status_bytes("RssFile") if STATUS.exists() else 0


def high_water_bytes() -> int:
    return _status_bytes("VmHWM") if STATUS.exists() else resident_bytes()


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


class FreeHeap:
    """Gives back the heap that is free, and remembers its pages: a user's process keeps them."""

    def __init__(self) -> None:
        self._pages = _heap_pages()
        release_free_heap()

    def unused_bytes(self) -> int:
        """Of those pages, the ones that nothing has taken again."""
        return (self._pages & ~_heap_pages()).bit_count() * mmap.PAGESIZE


def _heap_pages() -> int:
    """A bit for each resident page of the main heap, from its start. Without /proc, none is set."""
    lines = RANGES.read_text(errors="replace").splitlines() if RANGES.exists() else []
    if not (spans := [line.split()[0].split("-") for line in lines if line.endswith("[heap]")]):
        return 0
    start, end = int(spans[0][0], 16), int(spans[-1][1], 16)
    flags = np.zeros((end - start) // mmap.PAGESIZE, np.uint8)
    addresses = map(ctypes.c_void_p, (start, end - start, flags.ctypes.data))
    ctypes.CDLL(None).mincore(*addresses)
    return int.from_bytes(np.packbits(flags & 1, bitorder="little").tobytes(), "little")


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
