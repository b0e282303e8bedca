"""Depth-first search for a packing within one capacity, with backjumping.

Invariant: if any packing exists, one lies above the current floors and avoids every ban. So running
out of options at the root is a proof. Each failure names the sections that it rests on, as a bit
set, and the search jumps back over every step that touched none of them. That also solves parts
that no longer interact as if they were apart.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowtide.solvers.jit import Ints, compiled, inner
from lowtide.solvers.packing.exact.branching import (
    Heuristic,
    Valley,
    best_buffer,
    choose,
    may_stay_empty,
    wastes_a_place,
)
from lowtide.solvers.packing.exact.state import (
    UNPLACED,
    Instance,
    State,
    assign,
    lift,
    overfull_section,
    place,
    rewind,
    trail_has_room,
)
from lowtide.solvers.rng import Rng

PACKED, IMPOSSIBLE, GAVE_UP, PAUSED = range(4)

Bits = NDArray[np.int64]
_BITS = 32

# A step: its valley and section, the buffer being tried, the sections that the try touched, and the
# trail's length before the step and before the try.
_BEGIN, _END, _RIM, _SECTION, _TRIED, _FIRST, _STOP, _ENTRY, _RETRY = range(9)
_NOTHING_YET, _LAST_OPTION = -1, -2


class Stack(NamedTuple):
    steps: Ints
    causes: Bits
    """For each step, the sections that the failures of its options rest on."""
    cursor: Ints
    """Where a paused search goes on: its depth, and whether the step there is open already."""


def blank_stack(instance: Instance) -> Stack:
    depth, sections = 8 * len(instance.size) + 8, len(instance.first_from)
    shapes = (depth, 9), (depth, sections // _BITS + 1), 2
    return Stack(*(np.zeros(shape, np.int64) for shape in shapes))


@compiled
def descend(
    instance: Instance,
    state: State,
    stack: Stack,
    heuristic: Heuristic,
    rng: Rng,
    capacity: int,
    most_steps: int,
) -> tuple[int, int]:
    """The outcome, and the steps taken. If PACKED, `state.offset` is the packing.

    It goes on from `stack.cursor`. With zeros there, it starts over.
    """
    depth, entering = stack.cursor[0], not stack.cursor[1]
    if entering and not depth:
        rewind(state, depth)
    for steps in range(most_steps):
        if depth + 2 >= len(stack.steps) or not trail_has_room(state):
            return GAVE_UP, steps
        if entering and not _open_step(instance, state, stack, heuristic, depth, capacity):
            return PACKED, steps
        entering = False
        if _try_next(instance, state, stack, heuristic, rng, depth, capacity):
            entering = _holds(instance, state, stack, heuristic, depth, capacity)
            depth += entering
            continue
        heuristic.failures[max(stack.steps[depth, _SECTION], stack.steps[depth, _BEGIN])] += 1
        depth = _jump_back(stack, depth)
        if depth < 0:
            return IMPOSSIBLE, steps
    stack.cursor[0], stack.cursor[1] = depth, not entering
    return PAUSED, most_steps


@inner
def _open_step(
    instance: Instance, state: State, stack: Stack, heuristic: Heuristic, depth: int, capacity: int
) -> bool:
    valley, section = choose(instance, state, heuristic, capacity)
    step = stack.steps[depth]
    step[_BEGIN], step[_END], step[_RIM] = valley.begin, valley.end, valley.rim
    step[_SECTION], step[_TRIED] = section, _NOTHING_YET
    step[_ENTRY] = step[_RETRY] = state.trail_length[0]
    for word in range(stack.causes.shape[1]):
        stack.causes[depth, word] = 0
    for near in range(max(valley.begin - 1, 0), valley.end + 1):
        _mark(stack, depth, near)
    return valley.begin < valley.end


@inner
def _try_next(
    instance: Instance,
    state: State,
    stack: Stack,
    heuristic: Heuristic,
    rng: Rng,
    depth: int,
    capacity: int,
) -> bool:
    """Take back the step's last option, and pick its next: a buffer, none, or a filled valley."""
    step = stack.steps[depth]
    if step[_TRIED] == _LAST_OPTION:
        return False
    rewind(state, step[_RETRY])
    valley, section = Valley(step[_BEGIN], step[_END], step[_RIM]), step[_SECTION]
    if step[_TRIED] != _NOTHING_YET:
        _ban_with_equals(instance, state, step[_TRIED])
        step[_RETRY] = state.trail_length[0]
    step[_FIRST], step[_STOP], step[_TRIED] = valley.begin, valley.end, _LAST_OPTION
    if section < 0:
        return valley.rim < capacity and not wastes_a_place(instance, state, valley)
    buffer = best_buffer(instance, state, heuristic, valley, section, rng)
    if buffer < 0:
        return may_stay_empty(instance, state, valley, section, capacity)
    step[_TRIED] = buffer
    if step[_RETRY] == step[_ENTRY]:  # No bans yet, so only the buffer's own sections change.
        step[_FIRST], step[_STOP] = instance.lower[buffer], instance.upper[buffer]
    return True


@inner
def _holds(
    instance: Instance, state: State, stack: Stack, heuristic: Heuristic, depth: int, capacity: int
) -> bool:
    """Carry out the option, and check that every section can still be filled."""
    step = stack.steps[depth]
    begin, end, height, buffer = step[_BEGIN], step[_END], step[_RIM], step[_TRIED]
    if buffer >= 0:
        place(instance, state, buffer)
        begin, end = instance.lower[buffer], instance.upper[buffer]
        height = state.offset[buffer] + instance.size[buffer]
    elif step[_SECTION] >= 0:
        return True
    first, stop = lift(instance, state, begin, end, height)
    section = overfull_section(instance, state, first, stop, capacity)
    if section >= 0:
        heuristic.failures[section] += 1
        _mark_why_overfull(state, stack, depth, section, capacity)
    return section < 0


@inner
def _mark_why_overfull(state: State, stack: Stack, depth: int, section: int, capacity: int) -> None:
    """The section, and the nearest floor on each side that is too high for its waiting buffers."""
    highest = capacity - state.waiting_bytes[section]
    left = right = section
    while state.crossing[left] and state.floor[left] <= highest:
        left -= 1
    while state.crossing[right + 1] and state.floor[right] <= highest:
        right += 1
    _mark(stack, depth, left)
    _mark(stack, depth, section)
    _mark(stack, depth, right)


@inner
def _ban_with_equals(instance: Instance, state: State, buffer: int) -> None:
    lower, upper, size = instance.lower[buffer], instance.upper[buffer], instance.size[buffer]
    for other in range(instance.first_from[lower], instance.first_from[lower + 1]):
        equal = instance.upper[other] == upper and instance.size[other] == size
        if equal and state.offset[other] == UNPLACED:
            assign(state, state.banned_at, other, state.floor[lower])


@inner
def _jump_back(stack: Stack, failed: int) -> int:
    """To the latest step that touched a cause of the failure, which takes those causes over."""
    for depth in range(failed - 1, -1, -1):
        for section in range(stack.steps[depth, _FIRST], stack.steps[depth, _STOP]):
            if stack.causes[failed, section // _BITS] >> section % _BITS & 1:
                for word in range(stack.causes.shape[1]):
                    stack.causes[depth, word] |= stack.causes[failed, word]
                return depth
    return -1


@inner
def _mark(stack: Stack, depth: int, section: int) -> None:
    stack.causes[depth, section // _BITS] |= 1 << section % _BITS
