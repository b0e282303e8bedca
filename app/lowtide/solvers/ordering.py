"""Orders that run each node once: several heuristics, scored by one estimator.

Each takes O(E log N) for E edges and N nodes.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from lowtide.solvers.compiling import Ints
from lowtide.solvers.dataflow import NONE, Dataflow, needs_of, peak_bytes, rows_of, transposed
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
    """Who waits for whom, with each view standing for its storage."""

    needs: list[list[int]]
    needed_by: list[list[int]]
    holds: list[set[int]]
    """For each node, the storage that it reads and that is freed after its last reader."""
    readers: dict[int, set[int]]
    size_bytes: list[int]
    made_bytes: list[int]


def least_peak_order(flow: Dataflow) -> Ints:
    """The given order comes first, so it wins ties."""
    orders = (np.array(order, dtype=np.int64) for order in _orders(flow))
    return min(orders, key=partial(peak_bytes, flow))


def _orders(flow: Dataflow) -> Iterator[list[int]]:
    links = _links(flow)
    given = list(range(len(flow.cost)))
    yield given
    for reverse in (False, True):
        yield _depth_first(links, reverse)
    for priority in _PRIORITIES.values():
        yield _by_priority(links, priority)


def _depth_first(links: _Links, reverse: bool) -> list[int]:
    """Run a node only when a final one needs it, taking its needs in or against their order."""
    finals = [node for node, users in enumerate(links.needed_by) if not users]
    return list(post_order(finals, lambda node: sorted(links.needs[node], reverse=reverse)))


def _by_priority(links: _Links, priority: Priority) -> list[int]:
    """List scheduling. A node's growth only falls, so its newest heap entry is its best."""
    waiting = [len(needs) for needs in links.needs]
    readers = {storage: set(nodes) for storage, nodes in links.readers.items()}
    growth = list(links.made_bytes)
    ready_at: dict[int, int] = {}
    heap: list[tuple[tuple[int, ...], int]] = []
    order: dict[int, None] = {}

    def offer(node: int) -> None:
        if not waiting[node]:
            since = ready_at.setdefault(node, len(order))
            heapq.heappush(heap, (priority(node, growth[node], since), node))

    def credit_last_reader(storage: int) -> None:
        if len(readers[storage]) == 1:
            [last] = readers[storage]
            growth[last] -= links.size_bytes[storage]
            offer(last)

    for storage in readers:
        credit_last_reader(storage)
    for node in range(len(waiting)):
        offer(node)
    while heap:
        if (node := heapq.heappop(heap)[1]) in order:
            continue
        order[node] = None
        for storage in links.holds[node]:
            readers[storage].remove(node)
            credit_last_reader(storage)
        for user in links.needed_by[node]:
            waiting[user] -= 1
            offer(user)
    return list(order)


def _links(flow: Dataflow) -> _Links:
    size_bytes = flow.size_bytes.tolist()
    storage: list[int] = []
    for value, base in enumerate(flow.alias_of.tolist()):
        storage.append(value if base == NONE else storage[base])
    kept = {storage[value] for value in flow.outputs}
    reads = rows_of(flow.read_start, flow.reads)
    holds = [{storage[value] for value in values} - kept for values in reads]
    readers: dict[int, set[int]] = {}
    for node, held in enumerate(holds):
        for value in held:
            readers.setdefault(value, set()).add(node)
    made_bytes = [
        sum(size_bytes[value] for value in range(*span) if value in readers or value in kept)
        for span in pairwise(flow.write_start.tolist())
    ]
    needs = needs_of(flow)
    return _Links(needs, transposed(needs, len(needs)), holds, readers, size_bytes, made_bytes)
