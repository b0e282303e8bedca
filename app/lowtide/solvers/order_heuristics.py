"""Orders that run each node once: several heuristics, scored by one estimator.

Each takes O(E log N) for E edges and N nodes.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from lowtide.solvers.dataflow import (
    NONE,
    Dataflow,
    dependencies,
    grouped,
    peak_bytes,
    row_numbers,
    rows_of,
)
from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Ints
from lowtide.solvers.walks import post_order

Priority = Callable[[int, int, int], tuple[int, ...]]
"""A key for a ready node, from its number, the bytes that running it adds, and how many nodes had
run when it became ready. The least key runs next."""

_PRIORITIES: dict[str, Priority] = {
    "listed, but free first": lambda node, growth, ready_at: (growth > 0, node),
    "least growth first": lambda node, growth, ready_at: (growth, node),
    "newest first": lambda node, growth, ready_at: (growth > 0, -ready_at, growth, node),
    "breadth first": lambda node, growth, ready_at: (growth > 0, ready_at, node),
}


@dataclass(frozen=True)
class _Links:
    """The graph's edges as lists. A read of a view counts as a read of its storage."""

    needs: list[list[int]]
    needed_by: list[list[int]]
    holds: list[list[int]]
    """For each node, the storage that it reads and that is freed after its last reader."""
    reader_count: list[int]
    reader_sum: list[int]
    """For each storage, the sum of its readers' numbers. It identifies the last reader left."""
    size_bytes: list[int]
    made_bytes: list[int]


def least_peak_order(flow: Dataflow, deadline: Deadline) -> Ints:
    """The best of the orders made by the deadline. The given order comes first, so it wins ties."""
    orders = (np.array(order, dtype=np.int64) for order in _orders(flow, deadline))
    return min(orders, key=partial(peak_bytes, flow))


def _orders(flow: Dataflow, deadline: Deadline) -> Iterator[list[int]]:
    yield list(range(len(flow.cost)))
    if deadline.has_passed:
        return
    links = _links(flow)
    walks = [partial(_depth_first, links, reverse) for reverse in (False, True)]
    for heuristic in (*walks, *(partial(_by_priority, links, key) for key in _PRIORITIES.values())):
        yield heuristic()
        if deadline.has_passed:
            return


def _depth_first(links: _Links, reverse: bool) -> list[int]:
    """Run a node only when a final one needs it, taking its needs in or against their order."""
    finals = [node for node, users in enumerate(links.needed_by) if not users]
    return list(post_order(finals, lambda node: sorted(links.needs[node], reverse=reverse)))


def _by_priority(links: _Links, priority: Priority) -> list[int]:
    """List scheduling. A node's growth only falls, so its newest heap entry is its best."""
    waiting = [len(needs) for needs in links.needs]
    reader_count, reader_sum = list(links.reader_count), list(links.reader_sum)
    growth = list(links.made_bytes)
    ready_at: dict[int, int] = {}
    heap: list[tuple[tuple[int, ...], int]] = []
    order: dict[int, None] = {}

    def offer(node: int) -> None:
        if not waiting[node]:
            since = ready_at.setdefault(node, len(order))
            heapq.heappush(heap, (priority(node, growth[node], since), node))

    def credit_last_reader(storage: int) -> None:
        if reader_count[storage] == 1:
            last = reader_sum[storage]
            growth[last] -= links.size_bytes[storage]
            offer(last)

    for storage in range(len(reader_count)):
        credit_last_reader(storage)
    for node in range(len(waiting)):
        offer(node)
    while heap:
        if (node := heapq.heappop(heap)[1]) in order:
            continue
        order[node] = None
        for storage in links.holds[node]:
            reader_count[storage] -= 1
            reader_sum[storage] -= node
            credit_last_reader(storage)
        for user in links.needed_by[node]:
            waiting[user] -= 1
            offer(user)
    return list(order)


def _links(flow: Dataflow) -> _Links:
    count, storage = len(flow.cost), np.arange(len(flow.maker))
    for view in np.flatnonzero(flow.alias_of != NONE).tolist():
        storage[view] = storage[flow.alias_of[view]]
    read, returned = storage[flow.reads], storage[flow.outputs]
    is_freed = ~np.isin(read, returned)
    hold_start, holds = grouped(row_numbers(flow.read_start)[is_freed], read[is_freed], count)
    reader_sum, made_bytes = np.zeros_like(storage), np.zeros(count, np.int64)
    np.add.at(reader_sum, holds, row_numbers(hold_start))
    used = np.union1d(read, returned)
    np.add.at(made_bytes, flow.maker[used], flow.size_bytes[used])
    nodes, needs = dependencies(flow)
    return _Links(
        needs=rows_of(*grouped(nodes, needs, count)),
        needed_by=rows_of(*grouped(needs, nodes, count)),
        holds=rows_of(hold_start, holds),
        reader_count=np.bincount(holds, minlength=len(storage)).tolist(),
        reader_sum=reader_sum.tolist(),
        size_bytes=flow.size_bytes.tolist(),
        made_bytes=made_bytes.tolist(),
    )
