"""The annealer's moves. Each leaves its edits in `move`, and says whether they keep the invariant.

Single edits rarely pay: a value made again needs its inputs, and a run that moves drags its inputs'
lifetimes along. So each move may take a chain of nodes with it.
"""

from lowtide.solvers.dataflow import NONE
from lowtide.solvers.jit import inner
from lowtide.solvers.recompute.slots import (
    EDITS,
    MOST_EDITS,
    SPACING,
    Graph,
    Move,
    Slots,
    insert,
    remove,
)
from lowtide.solvers.rng import Rng, randrange, uniform

_ADDING_SHARE = 0.15
"""Of the moves, those that add a run. As many take one away."""
_NEAR_SLOTS = 24 * SPACING
_MOST_DRAWS = 12
"""Draws to find a value that waits over the peak, or a node that runs twice."""


@inner
def propose(graph: Graph, slots: Slots, move: Move, rng: Rng, peak_slot: int) -> bool:
    kind = uniform(rng)
    if kind < _ADDING_SHARE:
        valid = _add_run(graph, slots, move, rng, peak_slot)
    elif kind < 2 * _ADDING_SHARE:
        valid = _drop_run(graph, slots, move, rng)
    else:
        valid = _shift_run(graph, slots, move, rng)
    if valid:
        _drop_unread(graph, slots, move)
    return valid


@inner
def _shift_run(graph: Graph, slots: Slots, move: Move, rng: Rng) -> bool:
    """Move a run within its legal range, and maybe the runs that feed only it as well."""
    node = randrange(rng, len(graph.cost))
    run = randrange(rng, slots.run_count[node])
    slot = slots.runs[node, run]
    low = _earliest(graph, slots, node)
    high = _first_use(graph, slots, node) if run == 0 else _next_read(graph, slots, node, slot)
    style = uniform(rng)
    if style < 0.25:
        target = high - 1
    elif style < 0.4:
        target = _last_made_input(graph, slots, node, slot) + 1 + randrange(rng, SPACING)
    elif style < 0.7:
        target = slot - _NEAR_SLOTS + randrange(rng, 2 * _NEAR_SLOTS)
    else:
        target = low + randrange(rng, high - low)
    target = _free_slot(slots, low, min(max(target, low), high - 1))
    if target == NONE:
        return False
    remove(slots, move, node, slot)
    insert(slots, move, node, target)
    if target > slot and uniform(rng) < 0.5:
        _pull_inputs(graph, slots, move, rng, slot)
    return True


@inner
def _pull_inputs(graph: Graph, slots: Slots, move: Move, rng: Rng, origin: int) -> None:
    """Move the makers of a moved run's inputs after it, where nothing else reads them first."""
    edit = 1
    while edit < move.used[EDITS]:
        node, slot = move.edits[edit, 0], move.edits[edit, 1]
        edit += 2
        for at in range(graph.read_start[node], graph.read_start[node + 1]):
            maker = graph.maker[graph.reads[at]]
            run = _run_before(slots, maker, slot)
            was = slots.runs[maker, run]
            if was > origin or move.used[EDITS] + 2 > MOST_EDITS // 2 or uniform(rng) < 0.15:
                continue
            high = _next_read(graph, slots, maker, was) if run else _first_use(graph, slots, maker)
            target = _free_slot(slots, origin, min(high, slot) - 1)
            if target != NONE:
                remove(slots, move, maker, was)
                insert(slots, move, maker, target)


@inner
def _add_run(graph: Graph, slots: Slots, move: Move, rng: Rng, peak_slot: int) -> bool:
    """Make a value again just before a reader and, by chance, the inputs that are dead by then."""
    value, born = NONE, 0
    at_peak = uniform(rng) < 0.5
    for _ in range(_MOST_DRAWS):
        value = randrange(rng, len(graph.maker))
        copy = randrange(rng, slots.copies[value])
        born, last = slots.born[value, copy], slots.last[value, copy]
        if not at_peak:
            peak_slot = born + randrange(rng, last - born)
        if born <= peak_slot < last and last - born > 2 * SPACING and graph.size_bytes[value]:
            break
    reader = _next_read(graph, slots, graph.maker[value], max(peak_slot, born))
    if not _run_again(graph, slots, move, graph.maker[value], born, reader):
        return False
    eagerness, edit = uniform(rng), 0
    while edit < move.used[EDITS]:
        node, slot = move.edits[edit, 0], move.edits[edit, 1]
        edit += 1
        for at in range(graph.read_start[node], graph.read_start[node + 1]):
            source = graph.reads[at]
            maker = graph.maker[source]
            run = _run_before(slots, maker, slot)
            unedited = slots.run_count[maker] == slots.copies[source]
            dead = unedited and slots.last[source, run] < peak_slot and graph.size_bytes[source] > 0
            if dead and uniform(rng) < eagerness:
                _run_again(graph, slots, move, maker, max(slots.runs[maker, run], peak_slot), slot)
    return True


@inner
def _run_again(graph: Graph, slots: Slots, move: Move, node: int, after: int, before: int) -> bool:
    full = slots.run_count[node] == slots.runs.shape[1] or move.used[EDITS] >= MOST_EDITS // 2
    slot = NONE if full or not graph.repeatable[node] else _free_slot(slots, after, before - 1)
    if slot != NONE:
        insert(slots, move, node, slot)
    return slot != NONE


@inner
def _drop_run(graph: Graph, slots: Slots, move: Move, rng: Rng) -> bool:
    for _ in range(_MOST_DRAWS):
        node = randrange(rng, len(graph.cost))
        if slots.run_count[node] > 1:
            run = randrange(rng, slots.run_count[node])
            if run == 0 and _first_use(graph, slots, node) < slots.runs[node, 1]:
                run = 1
            remove(slots, move, node, slots.runs[node, run])
            return True
    return False


@inner
def _drop_unread(graph: Graph, slots: Slots, move: Move) -> None:
    """Take away the runs that the edits left without a reader, and so on backwards."""
    edit = 0
    while edit < move.used[EDITS]:
        node, removed = move.edits[edit, 0], move.edits[edit, 1] < 0
        edit += 1
        if not removed:
            _drop_if_unread(graph, slots, move, node)
            continue
        for at in range(graph.read_start[node], graph.read_start[node + 1]):
            _drop_if_unread(graph, slots, move, graph.maker[graph.reads[at]])


@inner
def _drop_if_unread(graph: Graph, slots: Slots, move: Move, node: int) -> None:
    for run in range(slots.run_count[node] - 1, -1, -1):
        if slots.run_count[node] == 1 or move.used[EDITS] == MOST_EDITS:
            return
        slot, is_last = slots.runs[node, run], run == slots.run_count[node] - 1
        read = _next_read(graph, slots, node, slot) if run else _first_use(graph, slots, node)
        if read >= (len(slots.node_at) if is_last else slots.runs[node, run + 1]):
            returned = False
            for value in range(graph.write_start[node], graph.write_start[node + 1]):
                returned |= is_last and graph.is_output[value]
            if not returned:
                remove(slots, move, node, slot)


@inner
def _earliest(graph: Graph, slots: Slots, node: int) -> int:
    slot = -1
    for at in range(graph.need_start[node], graph.need_start[node + 1]):
        slot = max(slot, slots.runs[graph.needs[at], 0])
    return slot + 1


@inner
def _last_made_input(graph: Graph, slots: Slots, node: int, slot: int) -> int:
    latest = -1
    for at in range(graph.need_start[node], graph.need_start[node + 1]):
        need = graph.needs[at]
        latest = max(latest, slots.runs[need, _run_before(slots, need, slot)])
    return latest


@inner
def _first_use(graph: Graph, slots: Slots, node: int) -> int:
    slot = len(slots.node_at)
    for at in range(graph.user_start[node], graph.user_start[node + 1]):
        slot = min(slot, slots.runs[graph.users[at], 0])
    return slot


@inner
def _next_read(graph: Graph, slots: Slots, node: int, after: int) -> int:
    """The next slot that reads any of the node's outputs, or the end if there is none."""
    slot = len(slots.node_at)
    first, stop = graph.write_start[node], graph.write_start[node + 1]
    for at in range(graph.reader_start[first], graph.reader_start[stop]):
        reader = graph.readers[at]
        for run in range(slots.run_count[reader]):
            if after < slots.runs[reader, run] < slot:
                slot = slots.runs[reader, run]
    return slot


@inner
def _run_before(slots: Slots, node: int, slot: int) -> int:
    run: int = slots.run_count[node] - 1
    while run and slots.runs[node, run] > slot:
        run -= 1
    return run


@inner
def _free_slot(slots: Slots, low: int, target: int) -> int:
    """The nearest free slot at or before the target."""
    while target >= low and slots.node_at[target] != NONE:
        target -= 1
    return target if target >= low else NONE
