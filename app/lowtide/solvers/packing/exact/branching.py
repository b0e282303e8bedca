"""Where the search branches next, and on what.

A valley is a level stretch of floor whose neighbours are higher. At a section of it, either one of
the buffers that lie within the valley sits on the floor, or none does. The search takes the section
with the fewest such options, weighted by how often it has been the cause of a failure.
"""

from typing import NamedTuple

from lowtide.solvers.jit import Floats, Ints, inner
from lowtide.solvers.packing.exact.state import UNPLACED, Instance, State
from lowtide.solvers.rng import Rng, uniform

WALL = 1 << 62


class Heuristic(NamedTuple):
    """How one restart of the search picks its sections and buffers."""

    priority: Floats
    """For each buffer. The highest is tried first."""
    failures: Floats
    """For each section, a decaying count of the dead ends that it has caused."""
    weights: Floats
    """Indexed by SNUG, NOISE, LOW_FIRST and TIGHT_FIRST."""
    counts: Ints
    """Scratch space."""


SNUG, NOISE, LOW_FIRST, TIGHT_FIRST = range(4)


class Valley(NamedTuple):
    begin: int
    end: int
    rim: int
    """The lower of its neighbours' floors."""


@inner
def choose(
    instance: Instance, state: State, heuristic: Heuristic, capacity: int
) -> tuple[Valley, int]:
    """A valley and a section of it.

    The section is -1 if no buffer can sit in the valley, and the valley is empty if all are placed.
    """
    sections = len(state.floor) - 1
    best, best_section, best_score = Valley(sections, sections, sections), -1, 1e300
    end = 0
    while end < sections:
        begin, height = end, state.floor[end]
        end += 1
        while state.crossing[end] and state.floor[end] == height:
            end += 1
        rim = min(_beside(state, begin, begin - 1), _beside(state, end, end))
        if rim < height or not state.waiting_bytes[begin]:
            continue
        valley = Valley(begin, end, rim)
        section, score = _most_constrained(instance, state, heuristic, valley, capacity)
        if section < 0:
            return valley, section
        if score < best_score:
            best, best_section, best_score = valley, section, score
    return best, best_section


@inner
def may_sit(instance: Instance, state: State, buffer: int, valley: Valley) -> bool:
    """Whether a buffer that starts in the valley may be put on its floor."""
    inside = state.offset[buffer] == UNPLACED and instance.upper[buffer] <= valley.end
    return bool(inside and state.banned_at[buffer] != state.floor[valley.begin])


@inner
def best_buffer(
    instance: Instance, state: State, heuristic: Heuristic, valley: Valley, section: int, rng: Rng
) -> int:
    """The best of the buffers that may still sit on this section, or -1 if there is none."""
    best, best_priority = -1, -1e300
    for buffer in range(instance.first_from[valley.begin], instance.first_from[section + 1]):
        if instance.upper[buffer] > section and may_sit(instance, state, buffer, valley):
            priority = heuristic.priority[buffer] + heuristic.weights[NOISE] * uniform(rng)
            priority += heuristic.weights[SNUG] * _snugness(instance, state, buffer, valley)
            if priority > best_priority:
                best, best_priority = buffer, priority
    return best


@inner
def may_stay_empty(
    instance: Instance, state: State, valley: Valley, section: int, capacity: int
) -> bool:
    """Whether the section can spare the least that must be wasted if nothing sits on it."""
    height = state.floor[section]
    spare_bytes = capacity - height - state.waiting_bytes[section]
    if valley.rim - height <= spare_bytes:
        return True
    for buffer in range(instance.first_from[valley.begin], instance.first_from[valley.end]):
        beside = instance.lower[buffer] > section or instance.upper[buffer] <= section
        small = instance.size[buffer] <= spare_bytes
        if beside and small and may_sit(instance, state, buffer, valley):
            return True
    return False


@inner
def wastes_a_place(instance: Instance, state: State, valley: Valley) -> bool:
    """Whether filling the valley would bury room for a buffer, which was then tried there."""
    depth = valley.rim - state.floor[valley.begin]
    for buffer in range(instance.first_from[valley.begin], instance.first_from[valley.end]):
        inside = state.offset[buffer] == UNPLACED and instance.upper[buffer] <= valley.end
        if inside and instance.size[buffer] <= depth:
            return True
    return False


@inner
def _beside(state: State, border: int, section: int) -> int:
    """A neighbour that shares no unplaced buffer might as well be a wall."""
    height: int = state.floor[section] if state.crossing[border] else WALL
    return height


@inner
def _snugness(instance: Instance, state: State, buffer: int, valley: Valley) -> int:
    """How many ends and tops of the buffer would meet the valley's sides."""
    top = state.floor[valley.begin] + instance.size[buffer]
    meetings = 0
    if instance.lower[buffer] == valley.begin:
        meetings += 1 + (_beside(state, valley.begin, valley.begin - 1) == top)
    if instance.upper[buffer] == valley.end:
        meetings += 1 + (_beside(state, valley.end, valley.end) == top)
    return meetings


@inner
def _most_constrained(
    instance: Instance, state: State, heuristic: Heuristic, valley: Valley, capacity: int
) -> tuple[int, float]:
    counts, height = heuristic.counts, state.floor[valley.begin]
    for section in range(valley.begin, valley.end + 1):
        counts[section] = 0
    least_waste = valley.rim - height
    for buffer in range(instance.first_from[valley.begin], instance.first_from[valley.end]):
        if may_sit(instance, state, buffer, valley):
            counts[instance.lower[buffer]] += 1
            counts[instance.upper[buffer]] -= 1
            least_waste = min(least_waste, instance.size[buffer])
    best, best_score, sitters = -1, 1e300, 0
    base = 1 + heuristic.weights[LOW_FIRST] * height / capacity
    for section in range(valley.begin, valley.end):
        sitters += counts[section]
        spare_bytes = capacity - height - state.waiting_bytes[section]
        options = sitters + (spare_bytes >= least_waste)
        if not options:
            return section, -1.0
        if sitters:
            looseness = base + heuristic.weights[TIGHT_FIRST] * spare_bytes / capacity
            score = (options - 0.99) * looseness / heuristic.failures[section]
            if score < best_score:
                best, best_score = section, score
    return best, best_score
