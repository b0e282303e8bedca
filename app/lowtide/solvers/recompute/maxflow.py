"""Minimum cuts by Dinic's algorithm: O(V^2 E) at worst, and near linear on computation graphs."""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Flags, Floats, Ints, compiled, inner

SOURCE, SINK = 0, 1

_BATCH_VISITS = 1 << 21
"""Edges to visit between two looks at the deadline."""


class Network(NamedTuple):
    """Edge e's reverse is e ^ 1. `edges[start[v]:start[v + 1]]` leave vertex v."""

    start: Ints
    edges: Ints
    head: Ints


def network_of(vertices: int, tails: Ints, heads: Ints) -> Network:
    tail, head = np.stack([tails, heads], 1).ravel(), np.stack([heads, tails], 1).ravel()
    edges = np.argsort(tail, kind="stable")
    return Network(np.searchsorted(tail[edges], np.arange(vertices + 1)), edges, head)


def min_cut(network: Network, capacity: Floats, deadline: Deadline) -> tuple[float, Flags] | None:
    """The cut's capacity, and the smallest source side that has it. None at the deadline."""
    room = np.stack([capacity, np.zeros_like(capacity)], 1).ravel()
    level, cursor, path = np.empty((3, len(network.start)), np.int64)
    cursor[SOURCE], total = network.start[SOURCE + 1], 0.0
    while not deadline.has_passed:
        total, is_maximal = _push_flow(network, room, level, cursor, path, total)
        if is_maximal:
            return total, level[:-1] >= 0
    return None


@compiled
def _push_flow(
    network: Network, room: Floats, level: Ints, cursor: Ints, path: Ints, total: float
) -> tuple[float, bool]:
    """Add a batch of augmenting paths to the total. A phase ends with the source's last edge."""
    visits = 0
    while visits < _BATCH_VISITS:
        length = _next_path(network, room, level, cursor, path)
        if length:
            total += _augment(room, path, length)
            visits += length
        elif _reaches_sink(network, room, level, path):
            for vertex in range(len(cursor)):
                cursor[vertex] = network.start[vertex]
            visits += len(room)
        else:
            return total, True
    return total, False


@inner
def _reaches_sink(network: Network, room: Floats, level: Ints, queue: Ints) -> bool:
    for vertex in range(len(level)):
        level[vertex] = -1
    level[SOURCE], queue[0] = 0, SOURCE
    done, queued = 0, 1
    while done < queued:
        vertex = queue[done]
        done += 1
        for at in range(network.start[vertex], network.start[vertex + 1]):
            edge = network.edges[at]
            head = network.head[edge]
            if room[edge] > 0 and level[head] < 0:
                level[head], queue[queued] = level[vertex] + 1, head
                queued += head != SINK
    return bool(level[SINK] >= 0)


@inner
def _next_path(network: Network, room: Floats, level: Ints, cursor: Ints, path: Ints) -> int:
    """Fill `path` with the phase's next augmenting path, and return its length, or 0 if none.

    The sink ends a path at any level: on long graphs that saves most of the phases.
    """
    depth, vertex = 0, SOURCE
    while vertex != SINK:
        if cursor[vertex] < network.start[vertex + 1]:
            edge = network.edges[cursor[vertex]]
            head = network.head[edge]
            if room[edge] > 0 and (head == SINK or level[head] == level[vertex] + 1):
                path[depth], vertex = edge, head
                depth += 1
            else:
                cursor[vertex] += 1
        elif depth:
            depth -= 1
            vertex = network.head[path[depth] ^ 1]
            cursor[vertex] += 1
        else:
            break
    return depth


@inner
def _augment(room: Floats, path: Ints, length: int) -> float:
    amount = np.inf
    for at in range(length):
        amount = min(amount, room[path[at]])
    for at in range(length):
        room[path[at]] -= amount
        room[path[at] ^ 1] += amount
    return amount
