"""A graph as arrays, and the one estimator that scores every schedule of it."""

from collections.abc import Iterable
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Flags, Floats, Ints, compiled

NONE = -1


class Dataflow(NamedTuple):
    """Nodes are numbered in a runnable order, and values in the order that those make them.

    Node n reads `reads[read_start[n]:read_start[n + 1]]`, follows `after` sliced likewise, and
    makes the values from `write_start[n]` up to `write_start[n + 1]`. The caller's inputs are
    left out, so a view of one is an ordinary value of no size.
    """

    read_start: Ints
    reads: Ints
    write_start: Ints
    after_start: Ints
    after: Ints
    cost: Floats
    repeatable: Flags
    maker: Ints
    size_bytes: Ints
    alias_of: Ints
    outputs: Ints


class Trace(NamedTuple):
    """What a schedule does. Each value that a step makes is a *copy*, numbered in that order.

    A copy that is no view is its own `storage`. `last_read` counts reads of the copy itself, and
    `last_use` also those through its views; an output is read one step past the end.
    `earlier` links a copy to the one of the same value before it, starting from `latest[value]`.
    """

    value: Ints
    made_at: Ints
    storage: Ints
    last_read: Ints
    last_use: Ints
    earlier: Ints
    latest: Ints
    read_step: Ints
    read_copy: Ints
    live_bytes: Ints


def ints_of(items: Iterable[int]) -> Ints:
    return np.fromiter(items, dtype=np.int64)


def nones(length: int) -> Ints:
    return np.full(length, NONE, np.int64)


def starts_of(rows: list[list[int]]) -> tuple[Ints, Ints]:
    """Ragged rows as where each starts, and all their items."""
    return ints_of(accumulate(map(len, rows), initial=0)), ints_of(chain.from_iterable(rows))


def rows_of(start: Ints, items: Ints) -> list[list[int]]:
    flat = items.tolist()
    return [flat[begin:end] for begin, end in pairwise(start.tolist())]


def row_numbers(start: Ints) -> Ints:
    """For each item of ragged rows, the row that it is in."""
    return np.repeat(np.arange(len(start) - 1), np.diff(start))


def grouped(rows: Ints, items: Ints, count: int) -> tuple[Ints, Ints]:
    """Pairs of a row and an item as `count` ragged rows, in their order and without repeats."""
    firsts = np.sort(np.unique(rows * (items.max(initial=0) + 1) + items, return_index=True)[1])
    by_row = firsts[np.argsort(rows[firsts], kind="stable")]
    return np.searchsorted(rows[by_row], np.arange(count + 1)), items[by_row]


def dependencies(flow: Dataflow) -> tuple[Ints, Ints]:
    """Sorted pairs of a node and one that it needs: it reads that one's value, or follows it."""
    nodes = np.concatenate([row_numbers(flow.read_start), row_numbers(flow.after_start)])
    needs = np.concatenate([flow.maker[flow.reads], flow.after])
    order = np.lexsort((needs, nodes))
    return nodes[order], needs[order]


def peak_bytes(flow: Dataflow, schedule: Ints) -> int:
    return int(trace(flow, schedule).live_bytes.max(initial=0))


def trace(flow: Dataflow, schedule: Ints) -> Trace:
    """Replay a valid schedule, in time linear in its reads and writes."""
    copies = int(np.diff(flow.write_start)[schedule].sum())
    reads = int(np.diff(flow.read_start)[schedule].sum()) + len(flow.outputs)
    blank = Trace(
        value=nones(copies),
        made_at=nones(copies),
        storage=nones(copies),
        last_read=nones(copies),
        last_use=nones(copies),
        earlier=nones(copies),
        latest=nones(len(flow.maker)),
        read_step=nones(reads),
        read_copy=nones(reads),
        live_bytes=np.zeros(len(schedule) + 1, np.int64),
    )
    _replay(flow, schedule, blank)
    return blank._replace(live_bytes=np.cumsum(blank.live_bytes[:-1]))


@compiled
def reads_of(flow: Dataflow, node: int) -> Ints:
    return flow.reads[flow.read_start[node] : flow.read_start[node + 1]]


@compiled
def _replay(flow: Dataflow, schedule: Ints, into: Trace) -> None:
    """Fill a blank trace, leaving in `live_bytes` the change at each step."""
    steps = len(schedule)
    copy = read = 0
    for step in range(steps + 1):
        for value in reads_of(flow, schedule[step]) if step < steps else flow.outputs:
            source = into.latest[value]
            into.read_step[read], into.read_copy[read] = step, source
            into.last_read[source] = into.last_use[into.storage[source]] = step
            read += 1
        if step == steps:
            break
        node = schedule[step]
        for value in range(flow.write_start[node], flow.write_start[node + 1]):
            base = flow.alias_of[value]
            into.storage[copy] = copy if base == NONE else into.storage[into.latest[base]]
            into.value[copy] = value
            into.made_at[copy] = into.last_use[copy] = step
            into.earlier[copy], into.latest[value] = into.latest[value], copy
            copy += 1
    for copy in range(len(into.value)):
        size_bytes = flow.size_bytes[into.value[copy]]
        into.live_bytes[into.made_at[copy]] += size_bytes
        into.live_bytes[min(into.last_use[copy] + 1, steps)] -= size_bytes
