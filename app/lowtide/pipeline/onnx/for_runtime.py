"""The target `onnxruntime`: the rewrite that uses the least memory there, by measurement."""

from dataclasses import replace

from lowtide.contract.options import allowed_overhead
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph
from lowtide.graph.plans import Plan
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.chunking import propose_chunks
from lowtide.pipeline.onnx.goal import Goal
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.tournament import Tournament
from lowtide.pipeline.planning import plan_graph

_TRIAL_SECONDS = 60.0
"""For trials, at the default time limit and below. A longer limit buys more."""


def choose_for_runtime(
    context: Context, subject: Subject, baseline: Baseline, budget_bytes: int | None
) -> Choice:
    if (bench := baseline.bench) is None:
        context.passes.disable("chunk", "A rewrite could not be verified.")
        plan = _plan(context, baseline.graph)
        return Choice(subject.model, baseline.graph, plan, plan.peak_bytes, baseline.unverified())
    if budget_bytes is not None and baseline.memory_bytes <= budget_bytes:
        context.passes.disable("chunk", "The model is already within the budget.")
    candidates = propose_chunks(context, subject, bench.resized_cases)

    goal = Goal(budget_bytes, allowed_overhead(context.options))
    reference = Candidate(subject.unfrozen, baseline.plan.peak_bytes)
    tournament = Tournament(context, bench, goal, reference)
    with context.stage("measure") as stage:
        seconds = max(_TRIAL_SECONDS, 2 * context.options.time_limit)
        winner = tournament.run(candidates, seconds=seconds)
        changes = winner.candidate.changes
        outcome = "The best was verified." if changes else "None beat the model as it is."
        stage.summary = f"Measured {counted(len(tournament.trials) - 1, 'rewrite')}. {outcome}"
    if "chunk" in changes:
        context.passes.apply("chunk")
        context.amend("chunk", changes["chunk"])
    else:
        context.passes.disable("chunk", "No rewrite used less memory within the overhead allowed.")

    model = winner.candidate.model
    if model is subject.unfrozen and model is not subject.model:
        winner = tournament.stand_in(replace(reference, model=subject.model))
        if (model := winner.candidate.model) is subject.unfrozen:
            context.warn("Freezing the shapes made the model worse, so they stay dynamic.")
    graph = subject.lowered(model)
    return Choice(
        model,
        graph,
        _plan(context, graph),
        int(winner.figures.memory_bytes),
        bench.verification(model, winner.max_error or 0.0),
        bench.measured(winner.footprint, 1 + winner.figures.overhead),
    )


def _plan(context: Context, graph: CostGraph) -> Plan:
    context.passes.disable("recompute", "onnxruntime merges recomputed nodes again.")
    return plan_graph(context, graph, budget_bytes=None, max_overhead=0.0)
