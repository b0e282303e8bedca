"""Chooses the packer that a list's constraints call for, and lets hints and the pool compete."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from lowtide.graph.buffers import NO_OFFSET, BufferList, peak_bytes
from lowtide.graph.plans import InvalidPlan, Plan, validate
from lowtide.passes.pack.pooling import pool
from lowtide.passes.pack.posing import (
    alignments_of,
    fixed_offsets,
    layout_of,
    placed_rows,
    problem_of,
)
from lowtide.solvers.compiling import Ints
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing import portfolio
from lowtide.solvers.packing.constrained import portfolio as constrained
from lowtide.solvers.packing.constrained.layout import least_bytes
from lowtide.solvers.packing.problem import Packed, Problem, load_bytes

# Choosing which buffer's padding hangs over the top saves less than one alignment, so only short
# lists get that search, and only briefly unless the budget depends on it.
_MOST_TRIMMED_BUFFERS = 100
_TRIMMING_STEPS = 20_000
_FULLEST_SECTIONS = 64


def pack(
    buffers: BufferList, *, alignment: int, budget_bytes: int | None, effort: Effort
) -> Packed:
    """The smallest arena found, never larger than the pool's or the hints', and a proven bound.

    The search ends at that bound, within the budget, or when effort runs out.
    """
    rows, fixed, goal_bytes = placed_rows(buffers), fixed_offsets(buffers), budget_bytes or 0
    offsets, height = np.maximum(fixed, 0), partial(_arena_bytes, buffers)
    if (fixed[rows] != NO_OFFSET).all():
        return Packed(offsets, height(offsets))
    hinted = _hinted(buffers, alignment)
    if hinted and height(hinted[0]) <= peak_bytes(buffers):
        return Packed(hinted[0], height(hinted[0]))
    alignments = alignments_of(buffers, alignment)
    if unit := _padding_unit(buffers, rows, alignments):
        offsets[rows], proven_bytes = _pack_plain(buffers, rows, unit, goal_bytes, effort)
    else:
        layout, starts = layout_of(buffers, rows, alignments), [hint[rows] for hint in hinted]
        offsets[rows], proven_bytes = constrained.smallest_arena(
            layout, problem_of(buffers, rows, 1), goal_bytes, effort, starts
        )
    if height(offsets) > proven_bytes:
        offsets = min(offsets, *hinted, pool(buffers, alignment=alignment), key=height)
    return Packed(offsets, proven_bytes)


def may_need_constrained_search(buffers: BufferList, alignment: int) -> bool:
    is_trimmed = alignment > 1 and np.count_nonzero(buffers.occupying) <= _MOST_TRIMMED_BUFFERS
    return bool(buffers.constraints or is_trimmed)


def _pack_plain(
    buffers: BufferList, rows: Ints, unit: int, goal_bytes: int, effort: Effort
) -> Packed:
    """The solver sees padded sizes, but the topmost buffer's padding is no part of the arena."""
    problem = problem_of(buffers, rows, unit)
    offsets, padded_bytes = portfolio.smallest_arena(problem, goal_bytes, effort)
    padding = problem.size - buffers.size[rows]
    if not padding.any():
        return Packed(offsets, padded_bytes)
    proven_bytes = max(padded_bytes - int(padding.max()), _fullest_unpadded(problem, padding))
    if len(rows) > _MOST_TRIMMED_BUFFERS:
        return Packed(offsets, proven_bytes)
    if not proven_bytes <= goal_bytes < (offsets + buffers.size[rows]).max():
        effort = replace(effort, iterations=min(effort.iterations or 2**62, _TRIMMING_STEPS))
    layout = layout_of(buffers, rows, np.full(len(buffers), unit))
    found = Packed(offsets, max(proven_bytes, least_bytes(layout)))
    return constrained.tighten(layout, found, goal_bytes, effort)


def _fullest_unpadded(problem: Problem, padding: Ints) -> int:
    """A bound on the arena: in any section, all but one of the buffers keep their padding."""
    load = load_bytes(problem)
    unpadded = load_bytes(problem._replace(size=problem.size - padding))
    bounds = (
        load[section] - padding[(problem.lower <= section) & (section < problem.upper)].max()
        for section in np.flatnonzero(load == load.max())[:_FULLEST_SECTIONS]
    )
    return int(max(unpadded.max(), *bounds))


def _padding_unit(buffers: BufferList, rows: Ints, alignments: Ints) -> int | None:
    """If padding sizes to one unit is all that the constraints ask, that unit."""
    if buffers.gaps or (fixed_offsets(buffers)[rows] != NO_OFFSET).any():
        return None
    distinct = np.unique(alignments[rows]).tolist()
    if len(distinct) == 1:
        return int(distinct[0])
    divisor = int(np.gcd.reduce(buffers.size[rows]))
    return math.lcm(*distinct) if all(divisor % each == 0 for each in distinct) else None


def _hinted(buffers: BufferList, alignment: int) -> list[Ints]:
    """The hints, with the fixed offsets, if together they are a valid packing."""
    if not (asked := buffers.constraints):
        return []
    free_offsets = np.where(buffers.occupying, asked.hint, 0)
    offsets = np.where(asked.fixed == NO_OFFSET, free_offsets, asked.fixed)
    try:
        validate(Plan((), buffers, offsets), alignment)
    except InvalidPlan:
        return []
    return [offsets]


def _arena_bytes(buffers: BufferList, offsets: Ints) -> int:
    return Plan((), buffers, offsets).arena_bytes
