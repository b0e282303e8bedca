"""Chunks a model that can't be run as it is: the cost model chooses, and smaller runs verify."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from lowtide.contract.results import Verification
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.resizing import inferable_sizes
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.sizes import freeze, is_dynamic
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Rejected
from lowtide.pipeline.onnx.cases import Case
from lowtide.pipeline.onnx.choice import Baseline
from lowtide.pipeline.onnx.chunking import chunkable, propose_chunks
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.simplifying import simpler
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.unmeasured.regions import verify_regions
from lowtide.pipeline.onnx.unmeasured.smaller import SmallerShapes
from lowtide.runtime.ort.session import TooLarge

_MOST_VERIFICATIONS = 4
_NO_LOOP = "No loop lowers the peak within the overhead allowed."
_UNVERIFIED = "No run could verify the simplify pass. To leave it out, add --disable simplify."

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
    if not context.passes.wants("chunk") and not subject.source:
        return subject.model, baseline.unverified()
    with ExitStack() as sessions:
        candidates, verify = _proposals(context, subject, baseline, sessions)
        simplified = [each for each in candidates if not each.changes]  # It wins a tie.
        ranked = sorted(
            [*simplified, reference, *(each for each in candidates if each.changes)],
            key=goal.planned_rank,
        )
        if better := ranked[: ranked.index(reference)]:
            with context.stage("verify") as stage:
                winner = _first_verified(context, better, verify)
                stage.summary = (winner and winner[1].method) or "No rewrite passed."
            if winner:
                _record(context, winner[0])
                return _as_asked(subject, winner[0].model), winner[1]
            context.passes.disable("chunk", "No rewrite could be verified.")
            return subject.reference.model, baseline.unverified()
    context.passes.disable("chunk", _NO_LOOP)
    return (subject.reference if simplified else subject).model, baseline.unverified()


def _record(context: Context, best: Candidate) -> None:
    if change := best.changes.get("chunk"):
        context.passes.apply("chunk")
        context.decide(chunk=best.chunking)
        context.amend("chunk", change, best.model, best.peak_bytes)
    else:
        context.passes.disable("chunk", _NO_LOOP)


def _proposals(
    context: Context, subject: Subject, baseline: Baseline, sessions: ExitStack
) -> tuple[list[Candidate], _Verify]:
    subject = replace(subject, obstacle=baseline.obstacle)
    if isinstance(baseline.obstacle, TooLarge) and is_dynamic(subject.unfrozen):
        facts = infer_facts(subject.unfrozen.ir, subject.inputs)
        dynamic = replace(subject, model=subject.unfrozen, facts=facts, traced={}, source=None)
        if smaller := SmallerShapes.open(context, dynamic, sessions):
            start = simpler(context, dynamic)[0] if subject.source else dynamic
            chunked = propose_chunks(context, start, smaller.cases)
            if start is dynamic:
                return chunked, smaller.verify
            return [*chunked, Candidate(start.model, start.peak_bytes(start.model))], smaller.verify
    if subject.source:
        context.warn(_UNVERIFIED)
    source = chunkable(context, subject)
    others = inferable_sizes(source.model, source.inputs) if is_dynamic(source.model) else []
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
    return freeze(model, subject.inputs) if subject.is_frozen and is_dynamic(model) else model
