"""A schedule spread over slots with gaps between, so that a run can be put in or moved in place.

Invariant: each node's first run comes after the first runs of all that it needs.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.compiling import Ints, inner
from lowtide.solvers.dataflow import NONE, nones
from lowtide.solvers.recompute import profile
from lowtide.solvers.recompute.graph import Graph
from lowtide.solvers.recompute.profile import Profile

SPACING = 4


class Slots(NamedTuple):
    """Node n runs at `runs[n, :run_count[n]]`, rising.

    `born` and `last` give each copy of a value as the profile holds it, and `copies` their number.
    """

    node_at: Ints
    runs: Ints
    run_count: Ints
    born: Ints
    last: Ints
    copies: Ints
    profile: Profile


def blank_slots(graph: Graph, steps: int, most_runs: int) -> Slots:
    nodes, values, slots = len(graph.cost), len(graph.maker), (steps + 2) * SPACING
    return Slots(
        node_at=nones(slots),
        runs=np.zeros((nodes, most_runs), np.int64),
        run_count=np.zeros(nodes, np.int64),
        born=np.zeros((values, most_runs), np.int64),
        last=np.zeros((values, most_runs), np.int64),
        copies=np.zeros(values, np.int64),
        profile=profile.blank_profile(slots),
    )


@inner
def lay_out(graph: Graph, slots: Slots, schedule: Ints) -> None:
    """Fill blank slots."""
    for step in range(len(schedule)):
        put(slots, schedule[step], (step + 1) * SPACING)
    for value in range(len(graph.maker)):
        find_last_reads(graph, slots, value, slots.last)
        slots.copies[value] = slots.run_count[graph.maker[value]]
        for copy in range(slots.copies[value]):
            born = slots.born[value, copy] = slots.runs[graph.maker[value], copy]
            profile.add(slots.profile, born, slots.last[value, copy] + 1, graph.size_bytes[value])


@inner
def put(slots: Slots, node: int, slot: int) -> None:
    at = slots.run_count[node]
    while at and slots.runs[node, at - 1] > slot:
        slots.runs[node, at] = slots.runs[node, at - 1]
        at -= 1
    slots.runs[node, at], slots.node_at[slot] = slot, node
    slots.run_count[node] += 1


@inner
def take(slots: Slots, node: int, slot: int) -> None:
    slots.run_count[node] -= 1
    slots.node_at[slot] = NONE
    for at in range(slots.run_count[node]):
        if slots.runs[node, at] >= slot:
            slots.runs[node, at] = slots.runs[node, at + 1]


@inner
def find_last_reads(graph: Graph, slots: Slots, value: int, last: Ints) -> None:
    maker = graph.maker[value]
    copies = slots.run_count[maker]
    for copy in range(copies):
        last[value, copy] = slots.runs[maker, copy]
    for at in range(graph.reader_start[value], graph.reader_start[value + 1]):
        reader, copy = graph.readers[at], copies - 1
        for run in range(slots.run_count[reader] - 1, -1, -1):
            slot = slots.runs[reader, run]
            while slots.runs[maker, copy] > slot:
                copy -= 1
            last[value, copy] = max(last[value, copy], slot)
    if graph.is_output[value]:
        last[value, copies - 1] = len(slots.node_at) - 1
