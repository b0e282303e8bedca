"""Chunks a model that can't be run as it is: the cost model chooses, and smaller runs verify."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from lowtide.contract.results import Verification
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.sizes import freeze, is_dynamic, other_sizes
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Case, Rejected
from lowtide.pipeline.onnx.choice import Baseline
from lowtide.pipeline.onnx.chunking import chunkable, propose_chunks
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.regions import verify_regions
from lowtide.pipeline.onnx.smaller import SmallerShapes
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.session import TooLarge

_MOST_VERIFICATIONS = 4

_Verify = Callable[[Candidate], Verification]


def chunk_unmeasured(
    context: Context, subject: Subject, baseline: Baseline, goal: Goal
) -> tuple[OnnxModel, Verification]:
    context.warn(
        f"The model was not run as it is, so all figures are planned ones. {baseline.obstacle}"
    )
    reference = Candidate(subject.model, baseline.plan.peak_bytes)
    if goal.fits(Figures(reference.peak_bytes, 0)):
        context.passes.disable("chunk", "The planned peak is already within the budget.")
    if not context.passes.wants("chunk"):
        return subject.model, baseline.unverified()
    with ExitStack() as sessions:
        candidates, verify = _proposals(context, subject, baseline, sessions)
        ranked = sorted(
            [reference, *candidates],
            key=lambda each: goal.rank(Figures(each.peak_bytes, max(each.planned_overhead, 0))),
        )
        if better := ranked[: ranked.index(reference)]:
            with context.stage("verify") as stage:
                winner = _first_verified(context, better, verify)
                stage.summary = (winner and winner[1].method) or "No rewrite passed."
            if winner:
                context.passes.apply("chunk")
                best = winner[0]
                context.amend("chunk", best.changes["chunk"], best.model, best.peak_bytes)
                return _as_asked(subject, best.model), winner[1]
            context.passes.disable("chunk", "No rewrite could be verified.")
    context.passes.disable("chunk", "No loop lowers the peak within the overhead allowed.")
    return subject.model, baseline.unverified()


def _proposals(
    context: Context, subject: Subject, baseline: Baseline, sessions: ExitStack
) -> tuple[list[Candidate], _Verify]:
    subject = replace(subject, obstacle=baseline.obstacle)
    if isinstance(baseline.obstacle, TooLarge) and is_dynamic(subject.unfrozen):
        facts = infer_facts(subject.unfrozen.ir, subject.inputs)
        dynamic = replace(subject, model=subject.unfrozen, facts=facts, traced={})
        if smaller := SmallerShapes.open(context, dynamic, sessions):
            return propose_chunks(context, dynamic, smaller.cases), smaller.verify
    source = chunkable(context, subject)
    others = other_sizes(source.model, source.inputs) if is_dynamic(source.model) else []
    candidates = propose_chunks(context, source, [Case(sizes, {}, None) for sizes in others])
    if candidates and source.model is not subject.model:
        context.warn("The model was converted before chunking, and that step was not verified.")
    return candidates, partial(verify_regions, context, source)


def _first_verified(
    context: Context, ranked: list[Candidate], verify: _Verify
) -> tuple[Candidate, Verification] | None:
    for _ in range(_MOST_VERIFICATIONS):
        if not ranked:
            break
        best, *ranked = ranked
        try:
            return best, verify(best)
        except Rejected as rejection:
            context.warn(str(rejection))
            ranked = [each for each in ranked if _axes(each) != _axes(best)]
    return None


def _axes(candidate: Candidate) -> set[tuple[str, str]]:
    """Candidates that differ only in their steps fail alike."""
    return {(loop.root, loop.along) for loop in candidate.outline}


def _as_asked(subject: Subject, model: OnnxModel) -> OnnxModel:
    wants_frozen = subject.model is not subject.unfrozen
    return freeze(model, subject.inputs) if wants_frozen and is_dynamic(model) else model
