"""A move in progress: a few edits to the slots, which are scored and then kept or undone.

`excess_change` finds what the edits do to the lifetimes of the values that they touch, and `commit`
or `undo` ends the move. Its cost grows with those values' readers, not with the graph.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Flags, Ints, inner
from lowtide.solvers.recompute.slots import (
    Graph,
    Slots,
    add_bytes,
    added_excess,
    find_last_reads,
    put,
    take,
)

MOST_EDITS = 48

EDITS, TOUCHED, EVENTS = range(3)


class Move(NamedTuple):
    """An edit is a node and a slot, negated by ~ for a removal.

    An event is a slot and the bytes that become live there. `used` counts the edits, the touched
    values and the events.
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
    put(slots, node, slot)
    _log(move, node, slot)


@inner
def remove(slots: Slots, move: Move, node: int, slot: int) -> None:
    take(slots, node, slot)
    _log(move, node, ~slot)


@inner
def excess_change(graph: Graph, slots: Slots, move: Move, budget_bytes: int) -> float:
    """What the edits add to the profile's excess over the budget."""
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
            add_bytes(slots.profile, first, stop, change)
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
            put(slots, node, ~slot)
        else:
            take(slots, node, slot)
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
    find_last_reads(graph, slots, value, move.new_last)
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
