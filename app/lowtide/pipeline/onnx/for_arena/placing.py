"""From one model to its arena: order, recompute, write in place, pack and replay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted, listing
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, listed
from lowtide.graph.onnx.arena.replay import replay
from lowtide.graph.onnx.arena.storage import Storage, storage_of
from lowtide.graph.onnx.costs import tiled_scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.plans import Plan
from lowtide.passes.decisions import positions_of, schedule_at
from lowtide.passes.order import arena_orders, order_peak_bytes
from lowtide.passes.warm import warm_up_ordering
from lowtide.pipeline.branching import branched
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.planning import plan_buffers, pooled, recompute_graph
from lowtide.pipeline.solving import ORDER_SHARE

_TRIAL_SHARE = 0.1
_RECOMPUTE_SHARE = 0.7


@dataclass(frozen=True)
class Listing:
    """A model, to be run in the order of its nodes."""

    model: OnnxModel
    env: ShapeEnv
    in_place: bool

    @cached_property
    def graph(self) -> CostGraph:
        return lower(self.model, self.env, tiled_scratch_bytes)

    @cached_property
    def storage(self) -> Storage:
        return storage_of(self.model, self.env, in_place=self.in_place)

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(self.storage.buffers)


def listing_of(context: Context, subject: Subject, model: OnnxModel) -> Listing:
    return Listing(model, subject.env_of(model), context.passes.wants("in_place"))


def pooled_reference(context: Context, subject: Subject, graph: CostGraph) -> Plan:
    """What the classic planner makes of the model as it came."""
    storage = storage_of(subject.model, subject.env, in_place=False)
    plan = pooled(context, listed(graph), storage.buffers, storage.forms)
    return replace(plan, layout=storage.layout)


def scheduled(
    context: Context,
    subject: Subject,
    given: Listing,
    *,
    budget_bytes: int | None,
    max_overhead: float,
) -> Listing:
    """Recomputing aims at a peak with nothing in place, so its schedule has to earn its keep."""

    def relisted(start: Listing, schedule: Schedule) -> Listing:
        if schedule == listed(start.graph):
            return start
        return listing_of(context, subject, apply_schedule(start.model, schedule))

    ordered = given
    if context.passes.wants("order"):
        with context.stage("order") as stage:
            options = {order: relisted(given, order) for order in _orders(context, given)}
            ordered = _smallest(context, list(options.values()), budget_bytes)
            order = next(order for order, each in options.items() if each is ordered)
            context.decide(order=positions_of(given.graph, order))
            context.passes.apply("order")
            stage.leaves(ordered.model, ordered.peak_bytes)
            stage.summary = _order_summary(given, ordered)
    if budget_bytes is not None and ordered.peak_bytes <= budget_bytes:
        context.passes.disable("recompute", "The peak is already within the budget.")
    with branched(context, _RECOMPUTE_SHARE) as records:
        graph = ordered.graph
        schedule = recompute_graph(records, graph, listed(graph), budget_bytes, max_overhead)
    context.stages, context.passes = records.stages, records.passes
    context.decisions = records.decisions
    recomputed = relisted(ordered, schedule)
    best = (
        recomputed if context.recalled else _smallest(context, [ordered, recomputed], budget_bytes)
    )
    context.amend("recompute", graph=best.model, peak_bytes=best.peak_bytes)
    if best is not recomputed:
        context.passes.disable("recompute", "The arena is no smaller with it.")
    elif not given.in_place and len(given.storage.layout.steps) == len(given.graph.nodes):
        # Its bounds know nothing of writing in place, or of sharing with bodies.
        context.findings = records.findings
    return best


def placed(context: Context, chosen: Listing, budget_bytes: int | None) -> Plan:
    """A plan that has been replayed against the model."""
    storage = chosen.storage
    if chosen.in_place:
        _report_in_place(context, chosen)
    plan = plan_buffers(context, storage.buffers, budget_bytes=budget_bytes, forms=storage.forms)
    plan = replace(plan, schedule=listed(chosen.graph), layout=storage.layout)
    with context.stage("replay") as stage:
        replay(chosen.model.ir, chosen.env, plan)
        steps = counted(len(storage.layout.steps), "step")
        stage.summary = f"Ran {steps} on tagged bytes: every read finds its value."
    places = storage.layout.values.items()
    if outside := [name for name, place in places if place.storage == "dynamic"]:
        context.warn(f"The arena leaves out {listing(outside)}, for want of a fixed size.")
    return plan


def _orders(context: Context, given: Listing) -> list[Schedule]:
    """The listed one, and those that may beat it."""
    if context.recalled:
        return [schedule_at(given.graph, context.recalled.order)]
    with context.searching(warm_up_ordering) as effort:
        orders = arena_orders(given.graph, effort.share(ORDER_SHARE), in_place=given.in_place)
    peaks = [order_peak_bytes(given.graph, order, in_place=given.in_place) for order in orders]
    return [order for order, peak in zip(orders, peaks, strict=True) if peak <= peaks[0]]


def _smallest(context: Context, options: Sequence[Listing], budget_bytes: int | None) -> Listing:
    """The one that packs smallest, the earlier of equals. A peak is a bound, and spares trials."""
    best, *others = sorted({id(o): o for o in options}.values(), key=lambda o: o.peak_bytes)
    best_bytes = _trial_bytes(context, best, budget_bytes) if others else 0
    for other in others:
        if max(other.peak_bytes, budget_bytes or 0) >= best_bytes:
            break
        if (arena_bytes := _trial_bytes(context, other, budget_bytes)) < best_bytes:
            best, best_bytes = other, arena_bytes
    return best


def _trial_bytes(context: Context, option: Listing, budget_bytes: int | None) -> int:
    buffers, forms = option.storage.buffers, option.storage.forms
    with branched(context, _TRIAL_SHARE) as trial:
        return plan_buffers(trial, buffers, budget_bytes=budget_bytes, forms=forms).arena_bytes


def _order_summary(given: Listing, ordered: Listing) -> str:
    if ordered is given:
        return "No order tried packs smaller than the listed one."
    return (
        f"Reordered the nodes: the planned peak goes from {format_bytes(given.peak_bytes)} "
        f"to {format_bytes(ordered.peak_bytes)}."
    )


def _report_in_place(context: Context, chosen: Listing) -> None:
    places = chosen.storage.layout.values.values()
    if not (count := sum(place.sharing == "in_place" for place in places)):
        context.passes.disable("in_place", "No elementwise node is the last to read an input.")
        return
    with context.stage("in_place") as stage:
        context.passes.apply("in_place")
        without = replace(chosen, in_place=False)
        stage.summary = (
            f"Wrote {counted(count, 'value')} in place. The planned peak is "
            f"{format_bytes(chosen.peak_bytes)}, and {format_bytes(without.peak_bytes)} without."
        )
