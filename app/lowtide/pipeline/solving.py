"""Each solver's answer: searched for in its share of the time and noted down, or recalled."""

from dataclasses import replace
from functools import partial

import numpy as np

from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule
from lowtide.passes.decisions import Placement, positions_of, schedule_at
from lowtide.passes.order import best_order
from lowtide.passes.pack import may_need_constrained_search, pack
from lowtide.passes.recompute import search_schedule
from lowtide.passes.warm import warm_up_ordering, warm_up_packing, warm_up_recomputation
from lowtide.pipeline.context import Context
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing.problem import Packed

# Of the search time that is left. Recomputing leaves the rest to packing.
ORDER_SHARE = 0.1
_RECOMPUTE_SHARE = 0.9
# Where the arena is not the figure to lower, a slightly smaller one is not worth a long wait.
_INCIDENTAL_PACK_SECONDS = 1.0
_INCIDENTAL_PACK_ITERATIONS = 100_000
# Room for all that a buffer list needs besides packing, as a multiple of the time to read it.
_HANDLING_PER_READING = 4.5
_MOST_HANDLING_SHARE = 0.75


def find_order(context: Context, graph: CostGraph) -> Schedule:
    if context.recalled:
        return schedule_at(graph, context.recalled.order)
    with context.searching(warm_up_ordering) as effort:
        schedule = best_order(graph, effort.share(ORDER_SHARE))
    context.decide(order=positions_of(graph, schedule))
    return schedule


def find_recomputation(
    context: Context, graph: CostGraph, start: Schedule, budget_bytes: int | None, allowed: float
) -> Schedule:
    if context.recalled:
        return schedule_at(graph, context.recalled.recompute)
    with context.searching(warm_up_recomputation, _RECOMPUTE_SHARE) as effort:
        found = search_schedule(
            graph,
            start,
            budget_bytes=budget_bytes,
            max_overhead=allowed,
            effort=effort,
            frontier=True,
            reorder=context.passes.wants("order"),
        )
    context.findings = replace(
        context.findings, lower_bound=found.lower_bound, frontier=found.frontier
    )
    context.decide(recompute=positions_of(graph, found.schedule))
    return found.schedule


def find_offsets(
    context: Context, buffers: BufferList, alignment: int, budget_bytes: int | None
) -> Packed:
    if context.recalled:
        placement = context.recalled.pack
        return Packed(np.array(placement.offsets, dtype=np.int64), placement.least_bytes)
    warm_up = partial(warm_up_packing, constrained=may_need_constrained_search(buffers, alignment))
    with context.searching(warm_up) as effort:
        effort = _leaving_room(context, effort) if lowers_arena(context) else _brief(effort)
        found = pack(buffers, alignment=alignment, budget_bytes=budget_bytes, effort=effort)
    context.decide(pack=Placement(tuple(found.offsets.tolist()), int(found.least_bytes)))
    return found


def lowers_arena(context: Context) -> bool:
    kind = context.source.kind
    return kind == "buffers" or (kind == "onnx" and context.options.target == "arena")


def _leaving_room(context: Context, effort: Effort) -> Effort:
    """A job on a buffer list ends within the time limit as a whole, unless that is very short."""
    if context.source.kind != "buffers":
        return effort
    reading_seconds = sum(stage.seconds for stage in context.stages if stage.name == "read")
    room_seconds = min(
        _HANDLING_PER_READING * reading_seconds, _MOST_HANDLING_SHARE * effort.seconds_left
    )
    return replace(effort, deadline=effort.deadline.moved(-room_seconds))


def _brief(effort: Effort) -> Effort:
    if effort.iterations:
        return replace(effort, iterations=min(effort.iterations, _INCIDENTAL_PACK_ITERATIONS))
    return replace(effort, deadline=effort.deadline.within(_INCIDENTAL_PACK_SECONDS))
