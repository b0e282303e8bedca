"""The target `arena`: the rewrite with the smallest planned arena. Running it only checks it."""

from lowtide.contract.options import allowed_overhead
from lowtide.contract.results import Measured, Verification
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Bench, Rejected
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.chunking import propose_chunks
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.unmeasured import chunk_unmeasured
from lowtide.pipeline.planning import plan_schedule, schedule_graph


def choose_for_arena(
    context: Context, subject: Subject, baseline: Baseline, budget_bytes: int | None
) -> Choice:
    context.passes.disable("release", "It is for onnxruntime's allocator, not for an arena.")
    goal = Goal(budget_bytes, allowed_overhead(context.options))
    if (bench := baseline.bench) is None:
        model, verification = chunk_unmeasured(context, subject, baseline, goal)
        model = _scheduled(context, subject, baseline, goal, model)
        if verification.method:
            method = f"{verification.method} That was before its nodes were scheduled."
            verification = verification.model_copy(update={"method": method})
        return _packed(context, subject, model, budget_bytes, verification, None)
    model = _chunked(context, subject, baseline, goal, bench)
    model = _scheduled(context, subject, baseline, goal, model)
    with context.stage("verify") as stage:
        try:
            verification, measured = _checked(bench, model)
        except Rejected as rejection:
            context.warn(str(rejection))
            for name in ("chunk", "order", "recompute"):
                context.passes.disable(name, "The rewritten model failed verification.")
            model = subject.model
            verification, measured = _checked(bench, model)
        stage.summary = verification.method or verification.reason or ""
    return _packed(context, subject, model, budget_bytes, verification, measured)


def _packed(
    context: Context,
    subject: Subject,
    model: OnnxModel,
    budget_bytes: int | None,
    verification: Verification,
    measured: Measured | None,
) -> Choice:
    graph = subject.lowered(model)
    plan = plan_schedule(context, graph, listed(graph), budget_bytes=budget_bytes)
    return Choice(model, graph, plan, plan.arena_bytes, verification, measured)


def _chunked(
    context: Context, subject: Subject, baseline: Baseline, goal: Goal, bench: Bench
) -> OnnxModel:
    if goal.fits(Figures(baseline.plan.peak_bytes, 0)):
        context.passes.disable("chunk", "The peak is already within the budget.")
    reference = Candidate(subject.model, baseline.plan.peak_bytes)
    candidates = [reference, *propose_chunks(context, subject, bench.resized_cases)]
    best = min(candidates, key=lambda c: goal.rank(Figures(c.peak_bytes, max(c.overhead, 0))))
    if best is reference:
        context.passes.disable("chunk", "No loop lowers the peak within the overhead allowed.")
    else:
        context.passes.apply("chunk")
        context.amend("chunk", best.changes["chunk"])
    return best.model


def _scheduled(
    context: Context, subject: Subject, baseline: Baseline, goal: Goal, model: OnnxModel
) -> OnnxModel:
    graph = subject.lowered(model)
    left = max((1 + goal.max_overhead) / (1 + baseline.overhead_of(graph)) - 1, 0)
    schedule = schedule_graph(context, graph, budget_bytes=goal.budget_bytes, max_overhead=left)
    return model if schedule == listed(graph) else apply_schedule(model, schedule)


def _checked(bench: Bench, model: OnnxModel) -> tuple[Verification, Measured]:
    max_error, latency_ratio = bench.confirm(model, threshold=None)
    with bench.open(model) as session:
        footprint = session.footprint()
    return bench.verification(model, max_error), bench.measured(footprint, latency_ratio)
