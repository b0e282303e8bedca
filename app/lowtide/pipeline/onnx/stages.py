"""An ONNX model's way through a job."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from lowtide.contract.options import budget_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Planned
from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.defaults import with_defaults
from lowtide.graph.onnx.files import OnnxModel, check_rewrite, weight_bytes
from lowtide.graph.onnx.fingerprint import model_hash
from lowtide.graph.onnx.structure import module_paths
from lowtide.pipeline.cache.recalling import search_or_recall
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.capacity import refuse_runaway
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.chunking import explain_guards
from lowtide.pipeline.onnx.delivering import deliver
from lowtide.pipeline.onnx.effects import check_effects, order_effects
from lowtide.pipeline.onnx.floor import explain_floor
from lowtide.pipeline.onnx.for_arena.choosing import choose_for_arena
from lowtide.pipeline.onnx.for_arena.placing import pooled_reference
from lowtide.pipeline.onnx.for_runtime.choosing import choose_for_runtime
from lowtide.pipeline.onnx.opening import with_loops_opened
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.sent import Sent
from lowtide.pipeline.onnx.simplifying import (
    choose_simplified,
    disable_if_idle,
    with_weights_merged,
)
from lowtide.pipeline.onnx.sizing import does_not_run, inline_functions, size_model
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.transforms.accumulating import accumulated
from lowtide.pipeline.onnx.transforms.differentiating import differentiated
from lowtide.pipeline.onnx.transforms.precision import in_mixed_precision
from lowtide.pipeline.onnx.transforms.splitting import reference_cuts, split_choice
from lowtide.pipeline.onnx.verifying import loader_for, overall, verifier_for, worst_of
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.planning import planned_memory, reference_plan
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.session import RunFailed, TooLarge, Unsupported

_CHOOSERS = {"onnxruntime": choose_for_runtime, "arena": choose_for_arena}


def optimize_model(context: Context, model: OnnxModel) -> Outcome:
    subject = _reference(context, model)
    inline_functions(context, subject)
    order_effects(context, subject)
    cuts = reference_cuts(context, subject)
    with ExitStack() as sessions:
        baseline = _baseline(context, subject, sessions)
        budget = budget_bytes(context.options, baseline.memory_bytes)
        search = partial(_search, context, subject, baseline, budget)
        choice, verification = search_or_recall(
            context,
            lambda: deliver(context, subject, baseline, search),
            structure=lambda: _structure(subject, baseline),
            planned=lambda found: _planned(baseline, found[0]).after,
        )
        disable_if_idle(context)
    split, chain = split_choice(context, subject, baseline, choice, cuts)
    explain_guards(context, choice.model)
    explain_floor(context, subject, baseline, choice, budget)
    return Outcome(
        graph=choice.graph,
        reference_graph=baseline.graph,
        reference=baseline.plan,
        plan=choice.plan,
        planned=_planned(baseline, choice),
        verification=overall([*subject.checks, worst_of([verification, *chain])]),
        measured=choice.measured,
        budget_bytes=budget,
        budget_met=None if budget is None else choice.memory_bytes <= budget,
        weight_bytes=weight_bytes(with_defaults(choice.model, subject.trained)),
        recomputed_edges=choice.recomputed_edges,
        split=split,
        opened_reference=with_loops_opened(context, subject, subject.model, baseline.graph),
        opened_plan=with_loops_opened(
            context, subject, choice.unwrapped or choice.model, choice.graph
        ),
        modules=module_paths(model.ir),
    )


def lower_model(context: Context, model: OnnxModel) -> tuple[CostGraph, int]:
    """The model as sizes alone, and the bytes that its weights take."""
    subject = size_model(context, model)
    return subject.lowered(subject.model), weight_bytes(model)


def _reference(context: Context, model: OnnxModel) -> Subject:
    """Each transform that is asked for makes a new one, and is verified."""
    sent = Sent(model, size_model(context, model))
    joint = sent.with_forward_checked(context, differentiated(context, sent.admitted(context)))
    return in_mixed_precision(context, accumulated(context, joint))


def _search(context: Context, subject: Subject, baseline: Baseline, budget: int | None) -> Choice:
    choose = _CHOOSERS[context.options.target]
    choice = choose_simplified(
        context, subject, baseline, lambda start: choose(context, start, baseline, budget)
    )
    choice = with_weights_merged(context, choice)
    check_rewrite(choice.model, subject.unfrozen)
    check_effects(choice.model, subject)
    return choice


def _structure(subject: Subject, baseline: Baseline) -> object:
    """Of the reference, which the search starts from. One that can't be run is searched blind."""
    unfrozen = model_hash(subject.unfrozen.ir, {}) if subject.is_frozen else None
    return model_hash(subject.model.ir, subject.env), unfrozen, baseline.profiler is None


def _baseline(context: Context, subject: Subject, sessions: ExitStack) -> Baseline:
    with context.stage("baseline") as stage:
        graph = subject.lowered(subject.model)
        for_arena = context.options.target == "arena"
        plan = (
            pooled_reference(context, subject, graph)
            if for_arena
            else reference_plan(context, graph)
        )
        stage.peak_bytes = plan.peak_bytes
        stage.summary = f"The planned peak in the file's order is {format_bytes(plan.peak_bytes)}."
        planned_bytes = plan.arena_bytes if for_arena else plan.peak_bytes
        loader = loader_for(context)
        profiler = _profiler(context, subject, loader, sessions)
        obstacle = profiler if isinstance(profiler, RunFailed) else None
        verifier = verifier_for(replace(subject, obstacle=obstacle), loader)
        if isinstance(verifier, RunFailed):
            return Baseline(graph, plan, planned_bytes, loader, None, obstacle=obstacle or verifier)
        if isinstance(profiler, RunFailed):
            return Baseline(graph, plan, planned_bytes, loader, verifier, obstacle=obstacle)
        run_bytes = profiler.footprint.run_bytes
        stage.summary += f" onnxruntime uses {format_bytes(run_bytes)} for activations."
        memory_bytes = plan.arena_bytes if for_arena else run_bytes
        return Baseline(graph, plan, memory_bytes, loader, verifier, profiler)


def _profiler(
    context: Context, subject: Subject, loader: Loader, sessions: ExitStack
) -> Profiler | RunFailed:
    try:
        return subject.obstacle or Profiler(context, subject, loader, sessions)
    except (Unsupported, TooLarge) as failure:
        refuse_runaway(subject.model, subject.env, failure)
        return failure
    except RunFailed as failure:
        raise does_not_run(subject, failure) from None


def _planned(baseline: Baseline, choice: Choice) -> Planned:
    after = planned_memory(choice.plan, None)
    return Planned(
        before=planned_memory(baseline.plan, None),
        after=after.model_copy(update={"overhead": baseline.overhead_of(choice.graph)}),
    )
