"""lowtide beside the allocators of the omnimalloc package, as a Markdown table.

    python benchmarks/packing.py FOLDER [--time-limit SECONDS] [--allocators NAME ...]

FOLDER holds buffer lists as CSV, with no constraints. A cell gives the arena's excess over the peak
and the seconds taken, without reading or compiling. Each run has a process of its own and all
cores, and every packing is validated. Needs the `bench` extra.
"""

import argparse
import inspect
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import omnimalloc
from omnimalloc.allocators import BaseAllocator

from lowtide.contract.cores import usable_cores
from lowtide.graph.buffers import BufferList
from lowtide.graph.formats.buffer_csv import read_buffers
from lowtide.graph.plans import Plan, validate
from lowtide.passes.pack import pack
from lowtide.passes.warm import warm_up_packing
from lowtide.solvers.effort import Effort

ALLOCATORS = (
    "greedy_by_size",
    "best_fit",
    "omni",
    "hill_climb",
    "simulated_annealing",
    "tabu_search",
    "telamalloc",
    "supermalloc",
)
GRACE_SECONDS = 5
"""A run that takes twice its limit and this much more is ended."""

Run = Callable[[], list[int]]


def lowtide_run(buffers: BufferList, seconds: float) -> Run:
    warm_up_packing(constrained=False)

    def run() -> list[int]:
        effort = Effort(time.monotonic() + seconds, usable_cores())
        return list(pack(buffers, alignment=1, budget_bytes=None, effort=effort).offsets)

    return run


def peer_run(name: str, buffers: BufferList, seconds: float) -> Run:
    """The allocator's defaults, but for its time limit if it has one."""
    kind = type(BaseAllocator.resolve(name))
    allocator = kind(
        **{"timeout": seconds} if "timeout" in inspect.signature(kind).parameters else {}
    )
    wanted = tuple(
        omnimalloc.Allocation(id=row, size=buffer.size, start=buffer.lower, end=buffer.upper)
        for row, buffer in enumerate(buffers)
    )
    return lambda: [each.offset for each in sorted(allocator.allocate(wanted), key=lambda a: a.id)]


def measure(name: str, buffers: BufferList, seconds: float, pipe: Connection) -> None:
    run = lowtide_run(buffers, seconds) if name == "lowtide" else peer_run(name, buffers, seconds)
    pipe.send("ready")
    started = time.monotonic()
    offsets = run()
    pipe.send((offsets, time.monotonic() - started))


def cell(name: str, buffers: BufferList, seconds: float) -> str:
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe(duplex=False)
    process = processes.Process(target=measure, args=(name, buffers, seconds, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(2 * seconds + GRACE_SECONDS):
            return "timed out"
        offsets, taken_seconds = ours.recv()
    except EOFError:
        return "failed"
    finally:
        process.kill()
        process.join()
    plan = Plan((), buffers, np.array(offsets, dtype=np.int64))
    validate(plan, 1)
    excess = plan.arena_bytes / plan.peak_bytes - 1
    return f"{f'{excess:.3%}' if excess else '0'}, {taken_seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time-limit", type=float, default=20, help="seconds for each run")
    parser.add_argument(
        "--allocators", nargs="*", default=ALLOCATORS, choices=omnimalloc.available_allocators()
    )
    arguments = parser.parse_args()
    names = ("lowtide", *arguments.allocators)
    print(f"| list | buffers | {' | '.join(names)} |\n| --- |{' --: |' * (1 + len(names))}")
    for path in sorted(arguments.folder.rglob("*.csv")):
        listed, _ = read_buffers(path.read_text(encoding="utf-8"))
        buffers = BufferList.of(b for b in listed if b.size and b.lower < b.upper)
        cells = (cell(name, buffers, arguments.time_limit) for name in names)
        print(f"| {path.stem} | {len(buffers):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
