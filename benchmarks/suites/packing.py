"""Arenas for public buffer lists: from `lowtide optimize`, and beside other allocators."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from benchmarks.inputs import buffer_lists
from benchmarks.probes.records import Arena
from benchmarks.processes import optimized
from benchmarks.suite import Column, Folders, Suite, excess

_LIMIT_SECONDS = 20
_RACE_SECONDS = 2
_PEERS = ("supermalloc", "simulated_annealing", "telamalloc", "greedy_by_size", "best_fit")


Arenas = Sequence[Arena]


def _optimize(clone: str, folders: Folders) -> Iterator[Arenas]:
    flags = f"--time-limit {_LIMIT_SECONDS}"
    jobs = [optimized(path, flags, folders.scratch) for path in buffer_lists(folders, clone)]
    plans = ((job.result.planned.after, job.stage_seconds("pack")) for job in jobs)
    yield [Arena(plan.arena_bytes / plan.peak_bytes - 1, seconds) for plan, seconds in plans]


def _race(allocator: str, folders: Folders) -> Iterator[Arenas]:
    lists = buffer_lists(folders, "minimalloc")
    from benchmarks.probes.allocators import arenas

    yield list(arenas(allocator, lists, _RACE_SECONDS))


_COLUMNS: tuple[Column[Arenas], ...] = (
    Column("at the peak", lambda row: f"{sum(not each.excess for each in row)} of {len(row)}"),
    Column("median excess", lambda row: excess(median(each.excess for each in row))),
    Column("worst excess", lambda row: excess(max(each.excess for each in row))),
    Column("slowest, s", lambda row: f"{max(each.seconds for each in row):.1f}"),
)

PACKING = Suite[Arenas](
    name="packing",
    summary="arenas for public buffer lists",
    minutes=2,
    case_title="lists",
    columns=_COLUMNS,
    cases={clone: partial(_optimize, clone) for clone in ("minimalloc", "idealloc")},
    libraries=("numba",),
)
PACKING_PEERS = Suite[Arenas](
    name="packing-peers",
    summary="MiniMalloc's lists, beside omnimalloc's allocators",
    minutes=2,
    case_title="allocator",
    columns=_COLUMNS,
    cases={allocator: partial(_race, allocator) for allocator in ("lowtide", *_PEERS)},
    libraries=("numba", "omnimalloc"),
)
