"""The annealer's state: a graph, its schedule, the bytes live along it, and a move in progress.

The schedule is spread over slots with gaps between, so that a run of a node can be inserted or
moved in place. Invariant: each node's first run comes after the first runs of all that it needs.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.dataflow import NONE, Dataflow, dependencies, grouped, nones, row_numbers
from lowtide.solvers.jit import Flags, Floats, Ints, inner

SPACING = 4
"""Slots for each step of a fresh schedule."""
BLOCK = 32
"""Slots in each block of a profile."""
MOST_EDITS = 48

EDITS, TOUCHED, EVENTS = range(3)


class Graph(NamedTuple):
    """A dataflow without views, with its edges both ways. Row n of `x` starts at `x_start[n]`."""

    read_start: Ints
    reads: Ints
    write_start: Ints
    reader_start: Ints
    readers: Ints
    need_start: Ints
    needs: Ints
    user_start: Ints
    users: Ints
    maker: Ints
    size_bytes: Ints
    is_output: Flags
    cost: Floats
    repeatable: Flags


def graph_of(flow: Dataflow) -> Graph:
    count, (nodes, needs) = len(flow.cost), dependencies(flow)
    reader_start, readers = grouped(flow.reads, row_numbers(flow.read_start), len(flow.maker))
    need_start, all_needs = grouped(nodes, needs, count)
    user_start, users = grouped(needs, nodes, count)
    return Graph(
        read_start=flow.read_start,
        reads=flow.reads,
        write_start=flow.write_start,
        reader_start=reader_start,
        readers=readers,
        need_start=need_start,
        needs=all_needs,
        user_start=user_start,
        users=users,
        maker=flow.maker,
        size_bytes=flow.size_bytes,
        is_output=np.isin(np.arange(len(flow.maker)), flow.outputs),
        cost=flow.cost,
        repeatable=flow.repeatable,
    )


class Profile(NamedTuple):
    """The live bytes at each slot: `local[s] + offset[s // BLOCK]`.

    Each block of slots shares an offset, and `highest` is the maximum of its part of `local`. A
    change over a range then costs one step a block, and a closer look only near the budget.
    """

    local: Ints
    offset: Ints
    highest: Ints


@inner
def added_excess(profile: Profile, first: int, stop: int, change: int, budget_bytes: int) -> float:
    """What the bytes above the budget, summed over slots, would grow by."""
    total = 0.0
    for block in range(first // BLOCK, (stop - 1) // BLOCK + 1):
        room = budget_bytes - profile.offset[block]
        if profile.highest[block] + max(change, 0) > room:
            added = 0
            for slot in range(max(first, block * BLOCK), min(stop, (block + 1) * BLOCK)):
                over = profile.local[np.uint64(slot)] - room
                added += max(over + change, 0) - max(over, 0)
            total += added
    return total


@inner
def _add_bytes(profile: Profile, first: int, stop: int, change: int) -> None:
    for block in range(first // BLOCK, (stop - 1) // BLOCK + 1):
        begin, end = block * BLOCK, (block + 1) * BLOCK
        if first <= begin and end <= stop:
            profile.offset[block] += change
            continue
        highest = -(1 << 62)
        for slot in range(begin, end):
            held = profile.local[np.uint64(slot)] + (change if first <= slot < stop else 0)
            profile.local[np.uint64(slot)], highest = held, max(highest, held)
        profile.highest[block] = highest


@inner
def find_peak(profile: Profile) -> int:
    """The middle of a block that holds the most bytes."""
    most, where = 0, 0
    for block in range(len(profile.offset)):
        if profile.highest[block] + profile.offset[block] > most:
            most, where = profile.highest[block] + profile.offset[block], block
    return where * BLOCK + BLOCK // 2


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
    blocks = slots // BLOCK + 1
    return Slots(
        node_at=nones(slots),
        runs=np.zeros((nodes, most_runs), np.int64),
        run_count=np.zeros(nodes, np.int64),
        born=np.zeros((values, most_runs), np.int64),
        last=np.zeros((values, most_runs), np.int64),
        copies=np.zeros(values, np.int64),
        profile=Profile(*(np.zeros(n, np.int64) for n in (blocks * BLOCK, blocks, blocks))),
    )


@inner
def lay_out(graph: Graph, slots: Slots, schedule: Ints) -> None:
    """Fill blank slots."""
    for step in range(len(schedule)):
        _put(slots, schedule[step], (step + 1) * SPACING)
    for value in range(len(graph.maker)):
        _find_last_reads(graph, slots, value, slots.last)
        slots.copies[value] = slots.run_count[graph.maker[value]]
        for copy in range(slots.copies[value]):
            born = slots.born[value, copy] = slots.runs[graph.maker[value], copy]
            _add_bytes(slots.profile, born, slots.last[value, copy] + 1, graph.size_bytes[value])


@inner
def _put(slots: Slots, node: int, slot: int) -> None:
    at = slots.run_count[node]
    while at and slots.runs[node, at - 1] > slot:
        slots.runs[node, at] = slots.runs[node, at - 1]
        at -= 1
    slots.runs[node, at], slots.node_at[slot] = slot, node
    slots.run_count[node] += 1


@inner
def _take(slots: Slots, node: int, slot: int) -> None:
    slots.run_count[node] -= 1
    slots.node_at[slot] = NONE
    for at in range(slots.run_count[node]):
        if slots.runs[node, at] >= slot:
            slots.runs[node, at] = slots.runs[node, at + 1]


@inner
def _find_last_reads(graph: Graph, slots: Slots, value: int, last: Ints) -> None:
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


class Move(NamedTuple):
    """A few edits to the slots, which are scored and then kept or undone.

    An edit is a node and a slot, negated by ~ for a removal. An event is a slot and the bytes that
    become live there. `used` counts the edits, the touched values and the events.
    """

    edits: Ints
    touched: Ints
    is_touched: Flags
    new_last: Ints
    events: Ints
    used: Ints


def blank_move(graph: Graph, most_runs: int) -> Move:
    values = len(graph.maker)
    return Move(
        edits=np.zeros((MOST_EDITS, 2), np.int64),
        touched=np.zeros(values, np.int64),
        is_touched=np.zeros(values, np.bool_),
        new_last=np.zeros((values, most_runs), np.int64),
        events=np.zeros((4 * most_runs * values + 1, 2), np.int64),
        used=np.zeros(3, np.int64),
    )


@inner
def insert(slots: Slots, move: Move, node: int, slot: int) -> None:
    _put(slots, node, slot)
    _log(move, node, slot)


@inner
def remove(slots: Slots, move: Move, node: int, slot: int) -> None:
    _take(slots, node, slot)
    _log(move, node, ~slot)


@inner
def excess_change(graph: Graph, slots: Slots, move: Move, budget_bytes: int) -> float:
    """What the edits add to the profile's excess over the budget.

    Its cost grows with the readers of the values that they touch, not with the graph.
    """
    for edit in range(move.used[EDITS]):
        node = move.edits[edit, 0]
        for value in range(graph.write_start[node], graph.write_start[node + 1]):
            _touch(graph, slots, move, value)
        for at in range(graph.read_start[node], graph.read_start[node + 1]):
            _touch(graph, slots, move, graph.reads[at])
    total, change = 0.0, 0
    for event in range(move.used[EVENTS] - 1):
        first, stop = move.events[event, 0], move.events[event + 1, 0]
        change += move.events[event, 1]
        if change and first < stop:
            total += added_excess(slots.profile, first, stop, change, budget_bytes)
    return total


@inner
def commit(graph: Graph, slots: Slots, move: Move) -> None:
    change = 0
    for event in range(move.used[EVENTS] - 1):
        first, stop = move.events[event, 0], move.events[event + 1, 0]
        change += move.events[event, 1]
        if change and first < stop:
            _add_bytes(slots.profile, first, stop, change)
    for at in range(move.used[TOUCHED]):
        value = move.touched[at]
        slots.copies[value] = slots.run_count[graph.maker[value]]
        for copy in range(slots.copies[value]):
            slots.born[value, copy] = slots.runs[graph.maker[value], copy]
            slots.last[value, copy] = move.new_last[value, copy]
    _clear(move)


@inner
def undo(slots: Slots, move: Move) -> None:
    for edit in range(move.used[EDITS] - 1, -1, -1):
        node, slot = move.edits[edit, 0], move.edits[edit, 1]
        if slot < 0:
            _put(slots, node, ~slot)
        else:
            _take(slots, node, slot)
    _clear(move)


@inner
def _clear(move: Move) -> None:
    for at in range(move.used[TOUCHED]):
        move.is_touched[move.touched[at]] = False
    move.used[EDITS] = move.used[TOUCHED] = move.used[EVENTS] = 0


@inner
def _log(move: Move, node: int, slot: int) -> None:
    move.edits[move.used[EDITS], 0], move.edits[move.used[EDITS], 1] = node, slot
    move.used[EDITS] += 1


@inner
def _touch(graph: Graph, slots: Slots, move: Move, value: int) -> None:
    """Record events for the ends of the value's lifetimes that have moved."""
    if move.is_touched[value]:
        return
    move.is_touched[value], move.touched[move.used[TOUCHED]] = True, value
    move.used[TOUCHED] += 1
    _find_last_reads(graph, slots, value, move.new_last)
    maker, size = graph.maker[value], graph.size_bytes[value]
    old, new = slots.copies[value], slots.run_count[maker]
    for copy in range(max(old, new) if size else 0):
        for end in range(2):
            was = slots.last[value, copy] + 1 if end else slots.born[value, copy]
            now = move.new_last[value, copy] + 1 if end else slots.runs[maker, copy]
            if was != now or copy >= min(old, new):
                live = -size if end else size
                _add_event(move, was, -live if copy < old else 0)
                _add_event(move, now, live if copy < new else 0)


@inner
def _add_event(move: Move, slot: int, change: int) -> None:
    if not change:
        return
    at = move.used[EVENTS]
    while at and move.events[at - 1, 0] > slot:
        move.events[at, 0], move.events[at, 1] = move.events[at - 1, 0], move.events[at - 1, 1]
        at -= 1
    move.events[at, 0], move.events[at, 1] = slot, change
    move.used[EVENTS] += 1
