"""The stages that every kind of input ends in: order, recompute, pack and validate."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from lowtide.contract.options import alignment_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Packing, PlannedMemory
from lowtide.contract.wording import counted
from lowtide.graph.buffers import BufferList, peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, buffers_of, listed, overhead
from lowtide.graph.plans import Plan, validate
from lowtide.passes.pack import pool_by_form
from lowtide.pipeline.context import Context
from lowtide.pipeline.records import Scheduled
from lowtide.pipeline.solving import find_offsets, find_order, find_recomputation, lowers_arena

_NO_FORMS: Mapping[str, str] = MappingProxyType({})


def plan_graph(
    context: Context, graph: CostGraph, *, budget_bytes: int | None, max_overhead: float
) -> Plan:
    """A validated plan: the cheapest found within the budget or, with none, the lowest."""
    start = order_graph(context, graph)
    schedule = recompute_graph(context, graph, start, budget_bytes, max_overhead)
    return plan_schedule(context, graph, schedule, budget_bytes=budget_bytes)


def plan_schedule(
    context: Context, graph: CostGraph, schedule: Schedule, *, budget_bytes: int | None
) -> Plan:
    buffers = buffers_of(graph, schedule)
    plan = plan_buffers(context, buffers, budget_bytes=budget_bytes, forms=graph.forms)
    return replace(plan, schedule=schedule)


def plan_buffers(
    context: Context,
    buffers: BufferList,
    *,
    budget_bytes: int | None,
    forms: Mapping[str, str] = _NO_FORMS,
) -> Plan:
    """A validated plan: the first found within the budget or, with none, the smallest."""
    if not context.passes.wants("pack"):
        return _validate(context, _pool(context, buffers, forms))
    return _validate(context, _pack(context, (), buffers, budget_bytes))


def reference_plan(context: Context, graph: CostGraph | BufferList) -> Plan:
    """What a plain runtime does: nodes in their listed order, and buffers from a pool."""
    if isinstance(graph, BufferList):
        return pooled(context, (), graph, _NO_FORMS)
    return pooled(context, listed(graph), buffers_of(graph, listed(graph)), graph.forms)


def planned_memory(plan: Plan, graph: CostGraph | None) -> PlannedMemory:
    return PlannedMemory(
        peak_bytes=plan.peak_bytes,
        arena_bytes=plan.arena_bytes,
        overhead=overhead(graph, plan.schedule) if graph else 0.0,
    )


def order_graph(context: Context, graph: CostGraph) -> Schedule:
    if not context.passes.wants("order"):
        return listed(graph)
    with context.stage("order") as stage:
        schedule = find_order(context, graph)
        context.passes.apply("order")
        stage.leaves(Scheduled(graph, schedule), _peak_bytes(graph, schedule))
        stage.summary = (
            "No order tried has a lower peak than the listed one."
            if schedule == listed(graph)
            else f"Reordered the nodes: {_peak_change(graph, listed(graph), schedule)}."
        )
    return schedule


def recompute_graph(
    context: Context, graph: CostGraph, start: Schedule, budget_bytes: int | None, allowed: float
) -> Schedule:
    fits = budget_bytes is not None and _peak_bytes(graph, start) <= budget_bytes
    if fits and context.source.kind == "onnx":
        context.passes.disable("recompute", "The peak is already within the budget.")
    if not context.passes.wants("recompute"):
        return start
    with context.stage("recompute") as stage:
        schedule = find_recomputation(context, graph, start, budget_bytes, allowed)
        context.passes.apply("recompute")
        stage.leaves(Scheduled(graph, schedule), _peak_bytes(graph, schedule))
        stage.summary = (
            "Found nothing to recompute that lowers the peak within the overhead allowed."
            if schedule == start
            else f"Added {counted(len(schedule) - len(start), 'step')}, for "
            f"{overhead(graph, schedule):.1%} more cost: {_peak_change(graph, start, schedule)}."
        )
        if fits:
            context.passes.disable("recompute", "The peak is already within the budget.")
            stage.summary = "Worked out what lower budgets would cost."
    return schedule


def _pack(
    context: Context, schedule: Schedule, buffers: BufferList, budget_bytes: int | None
) -> Plan:
    goal_bytes = budget_bytes if lowers_arena(context) else None
    with context.stage("pack") as stage:
        found = find_offsets(context, buffers, _alignment(context), goal_bytes)
        context.passes.apply("pack")
        plan = Plan(schedule, buffers, found.offsets)
        stage.leaves(plan, plan.peak_bytes)
        packing = _packing(plan, found.least_bytes, goal_bytes)
        context.findings = replace(context.findings, packing=packing)
        stage.summary = (
            f"Packed {counted(len(buffers), 'buffer')} into {format_bytes(plan.arena_bytes)}, "
            f"{_slack(plan, found.least_bytes)}."
        )
    return plan


def _packing(plan: Plan, least_bytes: int, budget_bytes: int | None) -> Packing:
    if budget_bytes is not None and least_bytes > budget_bytes:
        return Packing(status="infeasible", lower_bound_bytes=least_bytes)
    is_least = plan.arena_bytes == least_bytes
    return Packing(status="optimal" if is_least else "best_found", lower_bound_bytes=least_bytes)


def _validate(context: Context, plan: Plan) -> Plan:
    """A schedule has been checked already: `buffers_of` refuses one that breaks a rule."""
    with context.stage("validate") as stage:
        validate(plan, _alignment(context))
        stage.summary = "Offsets keep their constraints, and no byte is held twice at once."
    return plan


def pooled(
    context: Context, schedule: Schedule, buffers: BufferList, forms: Mapping[str, str]
) -> Plan:
    return Plan(schedule, buffers, pool_by_form(buffers, forms, alignment=_alignment(context)))


def _pool(context: Context, buffers: BufferList, forms: Mapping[str, str]) -> Plan:
    """Also what is left when packing is disabled."""
    with context.stage("pool") as stage:
        plan = pooled(context, (), buffers, forms)
        context.passes.apply("pool")
        stage.leaves(plan, plan.peak_bytes)
        stage.summary = (
            f"A pool holds {counted(len(buffers), 'buffer')} in {format_bytes(plan.arena_bytes)}."
        )
    return plan


def _alignment(context: Context) -> int:
    return alignment_bytes(context.options, context.source.kind)


def _peak_bytes(graph: CostGraph, schedule: Schedule) -> int:
    return peak_bytes(buffers_of(graph, schedule))


def _peak_change(graph: CostGraph, before: Schedule, after: Schedule) -> str:
    old, new = _peak_bytes(graph, before), _peak_bytes(graph, after)
    return f"the planned peak falls by {format_bytes(old - new)}, to {format_bytes(new)}"


def _slack(plan: Plan, least_bytes: int) -> str:
    if plan.arena_bytes == least_bytes:
        return "which is the least possible"
    return f"{format_bytes(plan.arena_bytes - least_bytes)} above the lower bound"
