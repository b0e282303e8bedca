"""Gives each buffer an offset in one arena.

The list's constraints decide which packer runs. The list's hints and a pool allocator compete with
the packer's result.

Postcondition: no two buffers hold a byte at the same time, every offset is aligned, and fixed
offsets stay as they are.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Packing
from lowtide.contract.wording import counted
from lowtide.graph.buffers import MAX_TOTAL_BYTES, NO_OFFSET, BufferList, peak_bytes, pieces_of
from lowtide.graph.plans import InvalidPlan, Plan, validate
from lowtide.passes.base import Applied, Constraints, FixedPass, Pass, Proposal
from lowtide.passes.program import Program
from lowtide.solvers.effort import NEVER, Effort
from lowtide.solvers.jit import Ints
from lowtide.solvers.packing import portfolio
from lowtide.solvers.packing.constrained import portfolio as constrained_portfolio
from lowtide.solvers.packing.constrained.layout import Layout, least_bytes
from lowtide.solvers.packing.exact import restarts
from lowtide.solvers.packing.greedy import best_fit, skyline
from lowtide.solvers.packing.greedy import pool as pool_by_size
from lowtide.solvers.packing.problem import Packed, Problem, load_bytes

# Choosing which buffer's padding hangs over the top saves less than one alignment, so only short
# lists get that search, and only briefly unless the budget depends on it.
_MOST_TRIMMED_BUFFERS = 100
_TRIMMING_STEPS = 20_000
_FULLEST_SECTIONS = 64


@dataclass(frozen=True)
class Placement:
    offsets: tuple[int, ...]
    packing: Packing


@dataclass(frozen=True)
class Pack(Pass[Program, Placement]):
    name = "pack"
    parameters = Placement

    most_steps: int | None = None
    """Where the arena is not the figure to lower, a slightly smaller one is not worth a wait."""

    def warm_up(self, program: Program) -> None:
        warm_up_packing(
            constrained=_may_need_constrained_search(program.buffers, program.alignment)
        )

    def propose(self, program: Program, constraints: Constraints) -> Iterator[Proposal[Placement]]:
        effort, budget_bytes = constraints.effort, constraints.budget_bytes
        if self.most_steps:
            effort, budget_bytes = effort.brief(self.most_steps), None
        offsets, least_bytes = pack(
            program.buffers, alignment=program.alignment, budget_bytes=budget_bytes, effort=effort
        )
        is_least = _arena_bytes(program.buffers, offsets) == least_bytes
        is_out_of_reach = budget_bytes is not None and least_bytes > budget_bytes
        packing = Packing(
            status="infeasible" if is_out_of_reach else "optimal" if is_least else "best_found",
            lower_bound_bytes=least_bytes,
        )
        yield Proposal(Placement(tuple(offsets.tolist()), packing))

    def apply(self, program: Program, parameters: Placement) -> Applied[Program]:
        offsets = np.array(parameters.offsets, dtype=np.int64)
        packed = replace(program, offsets=offsets, packing=parameters.packing)
        arena_bytes = _arena_bytes(program.buffers, offsets)
        slack_bytes = arena_bytes - parameters.packing.lower_bound_bytes
        slack = f"{format_bytes(slack_bytes)} above the lower bound"
        return Applied(
            packed,
            f"Packed {counted(len(offsets), 'buffer')} into {format_bytes(arena_bytes)}, "
            f"{slack if slack_bytes else 'which is the least possible'}.",
        )


class Pool(FixedPass[Program]):
    name = "pool"

    def apply(self, program: Program, parameters: None) -> Applied[Program]:
        plan = plan_of(program)
        held = f"{counted(len(plan.buffers), 'buffer')} in {format_bytes(plan.arena_bytes)}"
        return Applied(replace(program, offsets=plan.offsets), f"A pool holds {held}.")


def plan_of(program: Program) -> Plan:
    if (offsets := program.offsets) is None:
        offsets = pool_by_form(program.buffers, program.forms, alignment=program.alignment)
    return Plan(program.schedule, program.buffers, offsets, program.layout)


@cache
def warm_up_packing(*, constrained: bool) -> None:
    first = np.zeros(1, dtype=np.int64)
    for packer in (skyline, best_fit):
        packer(Problem(lower=first, upper=first + 1, size=first + 1), first, 2, NEVER)
    restarts.warm_up()
    if constrained:
        constrained_portfolio.warm_up()


def pack(
    buffers: BufferList, *, alignment: int, budget_bytes: int | None, effort: Effort
) -> Packed:
    """The smallest arena found, never larger than the pool's or the hints', and a proven bound.

    The search ends at that bound, within the budget, or when effort runs out.
    """
    rows, fixed, goal_bytes = _placed_rows(buffers), _fixed_offsets(buffers), budget_bytes or 0
    offsets, height = np.maximum(fixed, 0), partial(_arena_bytes, buffers)
    if (fixed[rows] != NO_OFFSET).all():
        return Packed(offsets, height(offsets))
    hinted = _hinted(buffers, alignment)
    if hinted and height(hinted[0]) <= peak_bytes(buffers):
        return Packed(hinted[0], height(hinted[0]))
    alignments = _alignments_of(buffers, alignment)
    if unit := _padding_unit(buffers, rows, alignments):
        offsets[rows], proven_bytes = _pack_plain(buffers, rows, unit, goal_bytes, effort)
    else:
        layout, starts = _layout_of(buffers, rows, alignments), [hint[rows] for hint in hinted]
        offsets[rows], proven_bytes = constrained_portfolio.smallest_arena(
            layout, _problem_of(buffers, rows, 1), goal_bytes, effort, starts
        )
    if height(offsets) > proven_bytes:
        offsets = min(offsets, *hinted, pool(buffers, alignment=alignment), key=height)
    return Packed(offsets, proven_bytes)


def _may_need_constrained_search(buffers: BufferList, alignment: int) -> bool:
    is_trimmed = alignment > 1 and np.count_nonzero(buffers.occupying) <= _MOST_TRIMMED_BUFFERS
    return bool(buffers.constraints or is_trimmed)


def _pack_plain(
    buffers: BufferList, rows: Ints, unit: int, goal_bytes: int, effort: Effort
) -> Packed:
    """The solver sees padded sizes, but the topmost buffer's padding is no part of the arena."""
    problem = _problem_of(buffers, rows, unit)
    offsets, padded_bytes = portfolio.smallest_arena(problem, goal_bytes, effort)
    padding = problem.size - buffers.size[rows]
    if not padding.any():
        return Packed(offsets, padded_bytes)
    proven_bytes = max(padded_bytes - int(padding.max()), _fullest_unpadded(problem, padding))
    if len(rows) > _MOST_TRIMMED_BUFFERS:
        return Packed(offsets, proven_bytes)
    if not proven_bytes <= goal_bytes < (offsets + buffers.size[rows]).max():
        effort = replace(effort, iterations=min(effort.iterations or 2**62, _TRIMMING_STEPS))
    layout = _layout_of(buffers, rows, np.full(len(buffers), unit))
    found = Packed(offsets, max(proven_bytes, least_bytes(layout)))
    return constrained_portfolio.tighten(layout, found, goal_bytes, effort)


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
    if buffers.gaps or (_fixed_offsets(buffers)[rows] != NO_OFFSET).any():
        return None
    distinct = np.unique(alignments[rows]).tolist()
    if len(distinct) == 1:
        return int(distinct[0])
    divisor = int(np.gcd.reduce(buffers.size[rows]))
    return math.lcm(*distinct) if all(divisor % each == 0 for each in distinct) else None


def _hinted(buffers: BufferList, alignment: int) -> list[Ints]:
    """The hints and the fixed offsets as one packing, in a list that is empty if it is invalid."""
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


def pool(buffers: BufferList, *, alignment: int) -> Ints:
    """The baseline's offsets: a buffer only ever reuses a freed one of its own padded size.

    It makes no use of gaps. Each alignment has a pool of its own, above all fixed buffers.
    """
    rows, fixed = _placed_rows(buffers), _fixed_offsets(buffers)
    offsets, alignments = np.maximum(fixed, 0), _alignments_of(buffers, alignment)
    floor = int((fixed + buffers.size)[rows[fixed[rows] != NO_OFFSET]].max(initial=0))
    free = rows[fixed[rows] == NO_OFFSET]
    free = free[np.argsort(-alignments[free], kind="stable")]
    for group in filter(len, np.split(free, np.flatnonzero(np.diff(alignments[free])) + 1)):
        unit = int(alignments[group[0]])
        offsets[group] = -(-floor // unit) * unit + pool_by_size(_problem_of(buffers, group, unit))
        floor = int((offsets[group] + buffers.size[group]).max())
    return offsets


def pool_by_form(buffers: BufferList, forms: Mapping[str, str], *, alignment: int) -> Ints:
    """A pool for each type and shape, one above another. Buffers with no form go by their size."""
    if not forms:
        return pool(buffers, alignment=alignment)
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for row in np.flatnonzero(buffers.occupying).tolist():
        groups[forms.get(buffers.ids[row], "")].append(row)
    offsets, top = np.zeros(len(buffers), dtype=np.int64), 0
    for rows in groups.values():
        alike = BufferList.of(buffers[row] for row in rows)
        offsets[rows] = top + pool(alike, alignment=alignment)
        top = -(-int((offsets[rows] + alike.size).max()) // alignment) * alignment
    return offsets


def _placed_rows(buffers: BufferList) -> Ints:
    """The rows that need room. Sorting on every column makes their own order of no account."""
    rows = np.lexsort((buffers.size, buffers.upper, buffers.lower))
    return rows[buffers.occupying[rows]]


def _problem_of(buffers: BufferList, rows: Ints, unit: int) -> Problem:
    padded = -(-buffers.size[rows] // unit) * unit
    return Problem.in_sections(buffers.lower[rows], buffers.upper[rows], padded)


def _layout_of(buffers: BufferList, rows: Ints, alignments: Ints) -> Layout:
    pieces, position = pieces_of(buffers), np.zeros(len(buffers), dtype=np.int64)
    position[rows] = np.arange(len(rows))
    order = np.argsort(position[pieces.row], kind="stable")
    row, lower, upper, bottom, top = (column[order] for column in pieces)
    sections = Problem.in_sections(lower, upper, top)
    first_piece = np.searchsorted(position[row], np.arange(len(rows) + 1))
    return Layout(
        size=buffers.size[rows],
        alignment=alignments[rows],
        fixed=_fixed_offsets(buffers)[rows],
        first_piece=first_piece,
        lower=sections.lower,
        upper=sections.upper,
        bottom=bottom,
        top=top,
    )


def _fixed_offsets(buffers: BufferList) -> Ints:
    return buffers.constraints.fixed if buffers.constraints else np.full(len(buffers), NO_OFFSET)


def _alignments_of(buffers: BufferList, alignment: int) -> Ints:
    if not buffers.constraints:
        return np.full(len(buffers), alignment)
    alignments = np.lcm(buffers.constraints.alignment, alignment)
    if alignments.sum(dtype=np.float64) > MAX_TOTAL_BYTES:
        raise BadInput(
            "Offsets that suit both the alignment column and the alignment option could pass "
            "64 PiB. Make one a multiple of the other."
        )
    return alignments
