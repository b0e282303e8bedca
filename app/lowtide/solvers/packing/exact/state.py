"""A partial packing: a floor in each section, the buffers still to go above it, and a trail.

Every change goes through the trail, so backtracking is putting old numbers back.
"""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.jit import Ints, inner
from lowtide.solvers.packing.problem import Problem, load_bytes

UNPLACED = -1


class Instance(NamedTuple):
    """Buffers from `first_from[s]` on start in section s or later.

    Row s of `covers`, which begins at `cover_start[s]`, has the buffers that are live in it.
    """

    lower: Ints
    upper: Ints
    size: Ints
    first_from: Ints
    cover_start: Ints
    covers: Ints


class State(NamedTuple):
    """All fields from `floor` to `banned_at` are parts of `cells`, which the trail indexes."""

    cells: Ints
    floor: Ints
    waiting_bytes: Ints
    crossing: Ints
    """How many unplaced buffers are live both in a section and in the one before."""
    offset: Ints
    low: Ints
    """The highest floor under each buffer."""
    banned_at: Ints
    """A height at which the buffer is known to lead to no packing."""
    trail: Ints
    trail_length: Ints
    support: Ints
    """For each section, the buffer that last could go lowest in it. Only a hint."""


def instance_of(problem: Problem) -> Instance:
    lower, upper, size = problem.lower, problem.upper, problem.size
    borders, widths = np.arange(upper.max() + 1), upper - lower
    buffers = np.repeat(np.arange(len(size)), widths)
    sections = np.arange(len(buffers)) - np.repeat(np.cumsum(widths) - upper, widths)
    by_section = np.argsort(sections, kind="stable")
    cover_start = np.searchsorted(sections[by_section], borders)
    return Instance(
        lower, upper, size, np.searchsorted(lower, borders), cover_start, buffers[by_section]
    )


def blank_state(instance: Instance) -> State:
    lower, upper, size = instance[:3]
    load = load_bytes(Problem(lower, upper, size))
    crossing = load_bytes(Problem(lower + 1, upper, np.ones_like(size)))
    unplaced = np.full_like(size, UNPLACED)
    parts = [np.zeros_like(load), load, crossing, unplaced, np.zeros_like(size), unplaced]
    cells = np.concatenate(parts)
    views = np.split(cells, np.cumsum([len(part) for part in parts[:-1]]))
    trail = np.empty((8 * len(instance.covers) + 64 * len(size) + 4 * len(cells), 2), np.int64)
    return State._make([cells, *views, trail, np.zeros(1, np.int64), np.zeros_like(load)])


@inner
def assign(state: State, field: Ints, at: int, value: int) -> None:
    step = state.trail_length[0]
    state.trail[step, 0] = np.int64(field.ctypes.data - state.cells.ctypes.data) // 8 + at
    state.trail[step, 1] = field[at]
    state.trail_length[0] = step + 1
    field[at] = value


@inner
def rewind(state: State, length: int) -> None:
    for step in range(state.trail_length[0] - 1, length - 1, -1):
        state.cells[state.trail[step, 0]] = state.trail[step, 1]
    state.trail_length[0] = length


@inner
def trail_has_room(state: State) -> bool:
    """Whether the trail can take any one more step."""
    return bool(state.trail_length[0] + 2 * len(state.cells) < len(state.trail))


@inner
def place(instance: Instance, state: State, buffer: int) -> None:
    """Put the buffer on the floor, which is level under it. `lift` must follow."""
    lower, upper, size = instance.lower[buffer], instance.upper[buffer], instance.size[buffer]
    height = state.floor[lower]
    assign(state, state.offset, buffer, height)
    for section in range(lower, upper):
        assign(state, state.waiting_bytes, section, state.waiting_bytes[section] - size)
        if section > lower:
            assign(state, state.crossing, section, state.crossing[section] - 1)
    # Buffers of one lifetime can swap, so one that failed here would fail on top of this one.
    for twin in range(instance.first_from[lower], instance.first_from[lower + 1]):
        if instance.upper[twin] == upper and state.banned_at[twin] == height:
            assign(state, state.banned_at, twin, height + size)


@inner
def lift(instance: Instance, state: State, begin: int, end: int, height: int) -> tuple[int, int]:
    """Raise the floor of these sections, and give those whose buffers that affects."""
    for section in range(begin, end):
        assign(state, state.floor, section, height)
    first, stop = begin, end
    earlier = instance.cover_start[begin + 1] - instance.cover_start[begin]
    for at in range(earlier + instance.first_from[end] - instance.first_from[begin + 1]):
        if at < earlier:
            buffer = instance.covers[instance.cover_start[begin] + at]
        else:
            buffer = instance.first_from[begin + 1] + at - earlier
        if state.offset[buffer] == UNPLACED and state.low[buffer] < height:
            assign(state, state.low, buffer, height)
            first, stop = min(first, instance.lower[buffer]), max(stop, instance.upper[buffer])
    return first, stop


@inner
def overfull_section(instance: Instance, state: State, first: int, stop: int, capacity: int) -> int:
    """A section where no waiting buffer can go low enough for the rest to fit above it, or -1."""
    for section in range(first, stop):
        highest = capacity - state.waiting_bytes[section]
        if not state.waiting_bytes[section]:
            continue
        begin, end = instance.cover_start[section], instance.cover_start[section + 1]
        at = max(state.support[section], begin)
        for _ in range(end - begin):
            buffer = instance.covers[at]
            if state.offset[buffer] == UNPLACED and state.low[buffer] <= highest:
                state.support[section] = at
                break
            at = at + 1 if at + 1 < end else begin
        else:
            return section
    return -1
