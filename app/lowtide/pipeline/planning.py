"""The stages that every kind of input ends in: order, recompute, pack and validate."""

from dataclasses import replace

from lowtide.contract.options import alignment_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import PlannedMemory
from lowtide.contract.wording import counted
from lowtide.graph.buffers import BufferList, peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, buffers_of, listed, overhead
from lowtide.graph.plans import Plan, validate
from lowtide.passes.order import best_order
from lowtide.passes.pack import pack, pool
from lowtide.passes.recompute import search_schedule
from lowtide.passes.warm import warm_up_ordering, warm_up_packing, warm_up_recomputation
from lowtide.pipeline.context import Context

# Of the search time that is left. Recomputing leaves the rest to packing.
_RECOMPUTE_SHARE = 0.9
# Where the arena is not the figure to lower, a slightly smaller one is not worth a long wait.
_INCIDENTAL_PACK_SHARE = 0.2


def plan_graph(
    context: Context, graph: CostGraph, *, budget_bytes: int | None, max_overhead: float
) -> Plan:
    """A validated plan: the cheapest found within the budget or, with none, the lowest."""
    schedule = schedule_graph(context, graph, budget_bytes=budget_bytes, max_overhead=max_overhead)
    return plan_schedule(context, graph, schedule, budget_bytes=budget_bytes)


def schedule_graph(
    context: Context, graph: CostGraph, *, budget_bytes: int | None, max_overhead: float
) -> Schedule:
    return _recompute(context, graph, order_graph(context, graph), budget_bytes, max_overhead)


def plan_schedule(
    context: Context, graph: CostGraph, schedule: Schedule, *, budget_bytes: int | None
) -> Plan:
    return _validate(context, _pack(context, schedule, buffers_of(graph, schedule), budget_bytes))


def plan_buffers(context: Context, buffers: BufferList, *, budget_bytes: int | None) -> Plan:
    """A validated plan: the first found within the budget or, with none, the smallest."""
    plan = _pack(context, (), buffers, budget_bytes)
    return _validate(context, plan)


def reference_plan(context: Context, graph: CostGraph | BufferList) -> Plan:
    """What a plain runtime does: nodes in their listed order, and buffers from a pool."""
    if isinstance(graph, BufferList):
        return _pooled(context, (), graph)
    return _pooled(context, listed(graph), buffers_of(graph, listed(graph)))


def planned_memory(plan: Plan, graph: CostGraph | None) -> PlannedMemory:
    return PlannedMemory(
        peak_bytes=plan.peak_bytes,
        arena_bytes=plan.arena_bytes,
        overhead=overhead(graph, plan.schedule) if graph else 0.0,
    )


def order_graph(context: Context, graph: CostGraph) -> Schedule:
    if not context.passes.wants("order"):
        return listed(graph)
    with context.stage("order") as stage, context.searching(warm_up_ordering):
        schedule = best_order(graph)
        context.passes.apply("order")
        stage.summary = (
            "No order tried has a lower peak than the listed one."
            if schedule == listed(graph)
            else f"Reordered the nodes: {_peak_change(graph, listed(graph), schedule)}."
        )
    return schedule


def _recompute(
    context: Context, graph: CostGraph, start: Schedule, budget_bytes: int | None, allowed: float
) -> Schedule:
    fits = budget_bytes is not None and _peak_bytes(graph, start) <= budget_bytes
    if fits and context.source.kind == "onnx":
        context.passes.disable("recompute", "The peak is already within the budget.")
    if not context.passes.wants("recompute"):
        return start
    with (
        context.stage("recompute") as stage,
        context.searching(warm_up_recomputation, _RECOMPUTE_SHARE) as effort,
    ):
        found = search_schedule(
            graph,
            start,
            budget_bytes=budget_bytes,
            max_overhead=allowed,
            effort=effort,
            frontier=True,
            reorder=context.passes.wants("order"),
        )
        schedule = found.schedule
        context.findings = replace(
            context.findings, lower_bound=found.lower_bound, frontier=found.frontier
        )
        context.passes.apply("recompute")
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
    if not context.passes.wants("pack"):
        return _pooled(context, schedule, buffers)
    share, goal_bytes = (
        (1.0, budget_bytes) if _lowers_arena(context) else (_INCIDENTAL_PACK_SHARE, None)
    )
    with context.stage("pack") as stage, context.searching(warm_up_packing, share) as effort:
        offsets = pack(
            buffers,
            alignment=_alignment(context),
            budget_bytes=goal_bytes,
            deadline=effort.deadline,
        )
        context.passes.apply("pack")
        plan = Plan(schedule, buffers, offsets)
        stage.summary = (
            f"Packed {counted(len(buffers), 'buffer')} into {format_bytes(plan.arena_bytes)}, "
            f"{_slack(plan)}."
        )
    return plan


def _validate(context: Context, plan: Plan) -> Plan:
    """A schedule has been checked already: `buffers_of` refuses one that breaks a rule."""
    with context.stage("validate") as stage:
        validate(plan, _alignment(context))
        stage.summary = "Buffers that are live together share no byte."
    return plan


def _pooled(context: Context, schedule: Schedule, buffers: BufferList) -> Plan:
    return Plan(schedule, buffers, pool(buffers, alignment=_alignment(context)))


def _lowers_arena(context: Context) -> bool:
    kind = context.source.kind
    return kind == "buffers" or (kind == "onnx" and context.options.target == "arena")


def _alignment(context: Context) -> int:
    return alignment_bytes(context.options, context.source.kind)


def _peak_bytes(graph: CostGraph, schedule: Schedule) -> int:
    return peak_bytes(buffers_of(graph, schedule))


def _peak_change(graph: CostGraph, before: Schedule, after: Schedule) -> str:
    old, new = _peak_bytes(graph, before), _peak_bytes(graph, after)
    return f"the planned peak falls by {format_bytes(old - new)}, to {format_bytes(new)}"


def _slack(plan: Plan) -> str:
    if plan.arena_bytes == plan.peak_bytes:
        return "which is the least possible"
    return f"{plan.arena_bytes / plan.peak_bytes - 1:.2%} above the peak"
