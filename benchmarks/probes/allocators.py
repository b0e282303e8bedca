"""Times lowtide's packer or one of omnimalloc's on all cores, without reading or compiling."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import omnimalloc
from omnimalloc.allocators import BaseAllocator

from benchmarks.probes.records import Arena
from lowtide.contract.cores import usable_cores
from lowtide.graph.buffers import BufferList
from lowtide.graph.formats.buffer_csv import read_buffers
from lowtide.graph.plans import Plan, validate
from lowtide.passes.pack import pack, warm_up_packing
from lowtide.solvers.effort import NEVER, Effort

Place = Callable[[], list[int]]


def arenas(allocator: str, lists: Iterable[Path], limit_seconds: float) -> Iterator[Arena]:
    """Every packing is validated."""
    prepare = _ours if allocator == "lowtide" else partial(_theirs, allocator)
    for path in lists:
        listed, _ = read_buffers(path.read_text(encoding="utf-8"))
        buffers = BufferList.of(b for b in listed if b.size and b.lower < b.upper)
        place, started = prepare(buffers, limit_seconds), time.monotonic()
        offsets = place()
        seconds = time.monotonic() - started
        validate(plan := Plan((), buffers, np.array(offsets, dtype=np.int64)), 1)
        yield Arena(plan.arena_bytes / plan.peak_bytes - 1, seconds)


def _ours(buffers: BufferList, limit_seconds: float) -> Place:
    warm_up_packing(constrained=False)

    def place() -> list[int]:
        effort = Effort(NEVER.within(limit_seconds), usable_cores())
        return list(pack(buffers, alignment=1, budget_bytes=None, effort=effort).offsets)

    return place


def _theirs(name: str, buffers: BufferList, limit_seconds: float) -> Place:
    """The allocator's defaults, but for its time limit if it has one."""
    kind = type(BaseAllocator.resolve(name))
    is_timed = "timeout" in inspect.signature(kind).parameters
    allocator = kind(**{"timeout": limit_seconds} if is_timed else {})
    wanted = tuple(
        omnimalloc.Allocation(id=row, size=buffer.size, start=buffer.lower, end=buffer.upper)
        for row, buffer in enumerate(buffers)
    )
    return lambda: [each.offset for each in sorted(allocator.allocate(wanted), key=lambda a: a.id)]
