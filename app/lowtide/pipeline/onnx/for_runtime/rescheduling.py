"""The pin stage: proposes orders and recomputations that onnxruntime will keep to."""

from collections.abc import Iterator
from dataclasses import replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, floor, listed, overhead
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.candidate import Candidate
from lowtide.passes.decisions import Pinning, positions_of, schedule_at
from lowtide.passes.order import best_order
from lowtide.passes.ort_order import peak_in, runtime_graph, runtime_order
from lowtide.passes.pin import LEAST_OPSET, pin
from lowtide.passes.recompute import recompute
from lowtide.passes.warm import warm_up_recomputation
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.goal import Goal
from lowtide.pipeline.onnx.subject import Subject

_WORTH_A_TRIAL = 0.9
"""Of the planned peak to beat."""

_SEARCH_SHARE = 0.25

_MEASURED_OVER_PLANNED = 2
"""A budget is in measured bytes, and the memory pattern comes on top of the first run's arena."""


def propose_schedules(
    context: Context, subject: Subject, base: Candidate, goal: Goal
) -> list[Candidate]:
    """`base` in a better order, and with recomputation too: each only if it plans clearly lower.

    Their peaks are on the scale of `base.peak_bytes`, so that its measurement predicts theirs.
    """
    model = subject.model if base.model is subject.unfrozen else base.model
    wanted = context.passes.wants("order") or context.passes.wants("recompute")
    if not wanted or model.ir.opset_imports.get("", 0) < LEAST_OPSET:
        return []
    with context.stage("pin") as stage:
        same = model is subject.model
        env = subject.env if same else infer_shapes(model.ir, subject.inputs, subject.traced)
        candidates = list(_candidates(context, model, env, base, goal))
        stage.summary = f"Found {counted(len(candidates), 'schedule')} to beat onnxruntime's own."
    return candidates


def _candidates(
    context: Context, model: OnnxModel, env: ShapeEnv, base: Candidate, goal: Goal
) -> Iterator[Candidate]:
    seen = runtime_graph(model, env)
    own_bytes = best_bytes = peak_in(seen, runtime_order(seen))
    if floor(seen)[0] >= _WORTH_A_TRIAL * own_bytes:
        return
    graph = lower(model, env)
    left = (1 + goal.max_overhead) / (1 + max(base.overhead, 0)) - 1
    recalled = context.recalled.pin if context.recalled else None
    for schedule in _schedules(context, graph, replace(goal, max_overhead=left)):
        if peak_in(graph, schedule) >= _WORTH_A_TRIAL * best_bytes:
            continue
        with context.clock.search(_SEARCH_SHARE) as deadline:
            pinned = pin(
                model, env, schedule, deadline=deadline, kept=recalled.gates if recalled else None
            )
        if pinned.peak_bytes >= _WORTH_A_TRIAL * best_bytes:
            continue
        best_bytes = pinned.peak_bytes
        changes = _changes(graph, schedule, pinned.control_deps, own_bytes - best_bytes)
        yield replace(
            base,
            source=pinned.model,
            peak_bytes=base.peak_bytes * best_bytes // own_bytes,
            overhead=(1 + base.overhead) * (1 + overhead(graph, schedule)) - 1,
            changes=base.changes | {n: s for n, s in changes.items() if context.passes.wants(n)},
            pinning=Pinning(positions_of(graph, schedule), pinned.kept),
        )


def _schedules(context: Context, graph: CostGraph, goal: Goal) -> Iterator[Schedule]:
    if context.recalled and context.recalled.pin:
        yield schedule_at(graph, context.recalled.pin.schedule)
        return
    warm_up_recomputation()
    if context.passes.wants("order"):
        with context.clock.search():
            start = best_order(graph)
        yield start
    else:
        start = listed(graph)
    if context.passes.wants("recompute") and goal.max_overhead > 0:
        with context.clock.search(_SEARCH_SHARE) as deadline:
            schedule = recompute(
                graph,
                start,
                budget_bytes=goal.budget_bytes and goal.budget_bytes // _MEASURED_OVER_PLANNED,
                max_overhead=goal.max_overhead,
                deadline=deadline,
            )
        if schedule != start:
            yield schedule


def _changes(graph: CostGraph, schedule: Schedule, gates: int, saved_bytes: int) -> dict[str, str]:
    changes = {
        "order": f"Held onnxruntime to an order with {counted(gates, 'extra link')} between nodes, "
        f"for a planned peak {format_bytes(saved_bytes)} below its own."
    }
    if repeats := len(schedule) - len(graph.nodes):
        changes["recompute"] = (
            f"Added {counted(repeats, 'step')} that onnxruntime can't merge again, "
            f"for {overhead(graph, schedule):.1%} more cost."
        )
    return changes
