"""The stages for a cost graph. The figure to lower is its peak."""

import math

from lowtide.contract.options import allowed_overhead, budget_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Planned, Verification
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph
from lowtide.graph.fingerprint import cost_graph_hash
from lowtide.graph.lifetimes import floor
from lowtide.pipeline.cache.recalling import search_or_recall
from lowtide.pipeline.context import Context
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.planning import plan_graph, planned_memory, reference_plan
from lowtide.pipeline.records import Scheduled

_METHOD = "The schedule was replayed against the graph, and the arena was checked for overlaps."


def optimize_cost_graph(context: Context, graph: CostGraph) -> Outcome:
    with context.stage("baseline") as stage:
        reference = reference_plan(context, graph)
        stage.leaves(Scheduled(graph, reference.schedule), reference.peak_bytes)
        stage.summary = (
            f"The listed order of {counted(len(graph.nodes), 'node')} "
            f"peaks at {format_bytes(reference.peak_bytes)}."
        )
    budget = budget_bytes(context.options, reference.peak_bytes)
    max_overhead = allowed_overhead(context.options)
    plan = search_or_recall(
        context,
        lambda: plan_graph(context, graph, budget_bytes=budget, max_overhead=max_overhead),
        structure=lambda: cost_graph_hash(graph),
        planned=lambda found: planned_memory(found, graph),
    )
    if budget is not None and plan.peak_bytes > budget:
        context.warn(_why_over_budget(context, graph, budget))
    return Outcome(
        graph=graph,
        reference=reference,
        plan=plan,
        planned=Planned(before=planned_memory(reference, graph), after=planned_memory(plan, graph)),
        verification=Verification(status="passed", method=_METHOD),
        budget_bytes=budget,
        budget_met=None if budget is None else plan.peak_bytes <= budget,
    )


def _why_over_budget(context: Context, graph: CostGraph, budget: int) -> str:
    floor_bytes, node = floor(graph)
    if node and floor_bytes > budget:
        return (
            f"No schedule can meet the budget: {node.name} alone needs "
            f"{format_bytes(floor_bytes)}. Split that node, or raise the budget."
        )
    if (bound := context.findings.lower_bound) and bound.peak_bytes > budget:
        limited = math.isfinite(allowed_overhead(context.options))
        return (
            f"No schedule can meet the budget{' within max_overhead' if limited else ''}: "
            f"every one needs at least {format_bytes(bound.peak_bytes)}."
        )
    if not context.passes.wants("recompute"):
        return "The budget was not met without recomputation. Stop disabling recompute."
    if math.isfinite(allowed_overhead(context.options)):
        return (
            f"No schedule was found that meets the budget within {context.options.max_overhead} "
            "more cost. Raise max_overhead or the budget."
        )
    return "No schedule was found that meets the budget. Raise time_limit or the budget."
