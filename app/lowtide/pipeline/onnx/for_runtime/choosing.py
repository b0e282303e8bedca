"""The target `onnxruntime`: the rewrite that uses the least memory there, by measurement."""

from dataclasses import replace

from lowtide.contract.options import Options, allowed_overhead
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import peak_and_outputs
from lowtide.graph.plans import Plan
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.chunking import propose_chunks
from lowtide.pipeline.onnx.for_runtime.releasing import as_it_is, released
from lowtide.pipeline.onnx.for_runtime.rematch import rematch, verdict_of
from lowtide.pipeline.onnx.for_runtime.rescheduling import propose_schedules
from lowtide.pipeline.onnx.for_runtime.tournament import Tournament, Trial
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.unmeasured.choosing import chunk_unmeasured
from lowtide.pipeline.onnx.verify import Verifier
from lowtide.pipeline.planning import order_graph, plan_schedule
from lowtide.solvers.deadline import Deadline

_TRIALS_END_SECONDS = 75.0
"""After the job's start, on top of its time limit or of the default one, whichever is longer."""

_PINNING_SECONDS = 30.0

_STAGES = {"chunk": "chunk", "release": "measure", "order": "pin", "recompute": "pin"}
"""Where each pass's change is told."""


def choose_for_runtime(
    context: Context, subject: Subject, baseline: Baseline, budget_bytes: int | None
) -> Choice:
    goal = Goal(budget_bytes, allowed_overhead(context.options))
    if (profiler := baseline.profiler) is None or (verifier := baseline.verifier) is None:
        context.passes.disable("release", "Only a measurement can tell whether it helps.")
        model, checked = chunk_unmeasured(context, subject, baseline, goal)
        plan = _plan(context, graph := subject.lowered(model))
        return Choice(model, graph, plan, plan.peak_bytes, checked=checked)
    winner = _winner(context, subject, baseline, profiler, verifier, goal)
    _record(context, winner.candidate)
    graph = subject.lowered(winner.candidate.model)
    return Choice(
        winner.candidate.shipped,
        graph,
        _plan(context, graph),
        int(winner.figures.memory_bytes),
        profiler.measured(winner.footprint, 1 + winner.figures.overhead),
        unwrapped=winner.candidate.model,
    )


def _winner(
    context: Context,
    subject: Subject,
    baseline: Baseline,
    profiler: Profiler,
    verifier: Verifier,
    goal: Goal,
) -> Trial:
    if goal.fits(Figures(baseline.memory_bytes, 0)):
        for name in ("chunk", "release", "order", "recompute"):
            context.passes.disable(name, "The model is already within the budget.")
    inner_bytes, output_bytes = peak_and_outputs(baseline.graph, baseline.plan.buffers)
    unchanged = Candidate(
        subject.model, baseline.plan.peak_bytes, inner_bytes=inner_bytes, apart_bytes=output_bytes
    )
    reference = as_it_is(replace(unchanged, source=subject.unfrozen))
    tournament = Tournament(context, profiler, verifier, goal, reference)
    contest = rematch if context.recalled else _contested
    winner = contest(context, subject, unchanged, tournament)
    best, verdict = winner.candidate, verdict_of(winner, tournament)
    context.decide(chunk=best.chunking, pin=best.pinning, verdict=verdict)
    if winner is tournament.reference and subject.is_frozen:
        context.warn("Freezing the shapes made the model worse, so they stay dynamic.")
    if tournament.slows_small_inputs(winner):
        context.warn(
            f"At a tiny input the loops' fixed costs add {winner.small_overhead:.0%} to the "
            "latency. A budget allows fewer loops."
        )
    return winner


def _contested(
    context: Context, subject: Subject, unchanged: Candidate, tournament: Tournament
) -> Trial:
    goal = tournament.goal
    chunked = propose_chunks(context, subject)
    candidates = [*map(as_it_is, chunked), *released(context, subject, [unchanged, *chunked])]
    limits = (context.options.time_limit, Options().time_limit)
    deadline = Deadline(context.started + _TRIALS_END_SECONDS + max(limits), context.clock.stop)
    with context.stage("measure") as stage:
        winner = tournament.run(candidates, deadline=deadline)
        stage.summary = tournament.summary(winner)
        if "chunk" in (best := winner.candidate).changes:
            context.amend("chunk", graph=best.model, peak_bytes=subject.peak_bytes(best.model))
    if not goal.fits(winner.figures) and deadline.seconds_left > _PINNING_SECONDS:
        base = replace(winner.candidate, overhead=winner.figures.overhead)
        if pinned := propose_schedules(context, subject, base, goal):
            with context.stage("remeasure") as stage:
                winner = tournament.run(pinned, deadline=deadline)
                stage.summary = tournament.summary(winner)
                if (best := winner.candidate) in pinned:
                    context.amend(
                        "pin", graph=best.model, peak_bytes=subject.peak_bytes(best.model)
                    )
    if winner is tournament.reference and subject.source:
        with context.stage("compare") as stage:
            simplified = tournament.stand_in(as_it_is(unchanged))
            if goal.fits(simplified.figures) or not goal.fits(winner.figures):
                winner = simplified
            stage.summary = "Measured the simplified model, with nothing else changed."
    if winner is tournament.reference and subject.is_frozen:
        with context.stage("freeze") as stage:
            frozen = replace(unchanged, source=subject.reference.model)
            winner = tournament.stand_in(as_it_is(frozen))
            stage.summary = "Measured the model with its shapes frozen, and nothing else changed."
    context.findings = replace(context.findings, trials=tournament.points)
    return winner


def _record(context: Context, winner: Candidate) -> None:
    for name, change in winner.changes.items():
        context.passes.apply(name)
        context.amend(_STAGES[name], change)
    for name in ("chunk", "release"):
        if name not in winner.changes:
            context.passes.disable(name, "It saved no memory within the overhead allowed.")


def _plan(context: Context, graph: CostGraph) -> Plan:
    """Of the model as it is written: any recomputation is in its nodes already."""
    if "recompute" not in context.passes.strategy().applied:
        context.passes.disable("recompute", "No recomputation saved memory in onnxruntime.")
    return plan_schedule(context, graph, order_graph(context, graph), budget_bytes=None)
