"""The simplify stage: the other passes start from a simpler model, which is verified with them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.files import OnnxModel, weight_bytes
from lowtide.graph.onnx.operators import is_elementwise
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.simplify import simplify, without_duplicate_weights
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.sizing import traced
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.verify import Rejected, in_onnxruntime
from lowtide.runtime.ort.session import RunFailed

_NOTHING_TO_DO = "It found nothing to fold, merge or drop."


def choose_simplified(
    context: Context, subject: Subject, baseline: Baseline, choose: Callable[[Subject], Choice]
) -> Choice:
    """What `choose` makes of the simplified subject, or of `subject` if that one is wrong."""
    if not context.passes.wants("simplify"):
        return choose(subject)
    with context.stage("simplify") as stage:
        start, stage.summary = simpler(context, subject)
        if start is not subject:
            stage.leaves(start.model, start.peak_bytes(start.model))
    before = context.snapshot()
    choice = choose(start)
    if start is subject:
        return choice
    if not _is_reference(choice.model, subject):
        context.passes.apply("simplify")
    elif not _verifies(context, baseline, start.model):
        context.rewind(before)
        context.passes.disable("simplify", "The simplified model failed verification.")
        return choose(subject)
    else:
        context.passes.disable("simplify", "The simplified model did worse than the reference.")
    return choice


def simpler(context: Context, subject: Subject) -> tuple[Subject, str]:
    """The subject to start from, and what was done. Its planned peak is no higher."""
    model = subject.model if _has_kernels(context, subject.model) else subject.flat
    sample = {name_of(value): info for value, info in subject.env_of(model).items()}
    for merge_large in (True, False):
        if not (found := simplify(model, sample, merge_large=merge_large)).counts:
            return subject, _NOTHING_TO_DO
        start = _started(context, subject, found.model)
        if start.peak_bytes(start.model) <= subject.peak_bytes(model):
            taken = listing([counted(count, kind) for kind, count in sorted(found.counts.items())])
            nodes = [sum(1 for _ in each.ir.graph.all_nodes()) for each in (model, start.model)]
            return start, f"Took out {taken}, which leaves {nodes[1]:,} of {nodes[0]:,} nodes."
    return subject, "What it found would raise the planned peak."


def with_weights_merged(context: Context, choice: Choice) -> Choice:
    """The last of the pass, which alone depends on the values of weights."""
    if not context.passes.wants("simplify"):
        return choice
    model, originals = without_duplicate_weights(choice.model)
    if not originals:
        return choice
    saved = format_bytes(weight_bytes(choice.model) - weight_bytes(model))
    context.passes.apply("simplify")
    context.amend("simplify", f"Last, merged {counted(len(originals), 'equal weight')}: {saved}.")
    layout = choice.plan.layout and choice.plan.layout.merged(originals)
    plan = replace(choice.plan, layout=layout)
    return replace(choice, model=model, plan=plan)


def disable_if_idle(context: Context) -> None:
    """Kept out of the plan cache, since another checkpoint may have equal weights to merge."""
    if "simplify" not in context.passes.strategy().applied:
        context.passes.disable("simplify", _NOTHING_TO_DO)


def _has_kernels(context: Context, model: OnnxModel) -> bool:
    """In an arena, a function of elementwise nodes runs in tiles, and is worth keeping whole."""
    functions = model.ir.functions.values()
    in_arena = context.options.target == "arena"
    return in_arena and any(all(map(is_elementwise, function)) for function in functions)


def _started(context: Context, subject: Subject, model: OnnxModel) -> Subject:
    start = replace(subject, model=model, env=subject.env_of(model), source=subject)
    if unresolved(model.ir, start.env) and not unresolved(subject.model.ir, subject.env):
        # A value that is sized by data has come out of a branch or a function.
        with suppress(RunFailed):
            untraced = replace(start, env=infer_shapes(model.ir, subject.inputs), traced={})
            start = traced(context, untraced)
            return replace(start, traced={**subject.traced, **start.traced})
    return start


def _is_reference(model: OnnxModel, subject: Subject) -> bool:
    return model is subject.model or model is subject.unfrozen


def _verifies(context: Context, baseline: Baseline, model: OnnxModel) -> bool:
    if not (baseline.profiler and baseline.verifier):
        return True
    try:
        baseline.verifier.verify(in_onnxruntime(baseline.loader, model))
    except Rejected as rejection:
        context.warn(rejection.warning)
        return False
    return True
