"""Chunks a model that can't be run as it is: the cost model chooses, and smaller runs verify."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lowtide.contract.results import Verification
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.sizes import freeze, is_dynamic
from lowtide.passes.candidate import Candidate
from lowtide.passes.chunk.rehearsal import TRIPS, with_short_steps
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Checked
from lowtide.pipeline.onnx.chunking import chunkable, propose_chunks
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.simplifying import simpler
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.unmeasured.regions import verify_regions
from lowtide.pipeline.onnx.verify import Rejected, Verifier, in_onnxruntime
from lowtide.runtime.ort.loader import Loader

_MOST_VERIFICATIONS = 4
_NO_LOOP = "No loop lowers the peak within the overhead allowed."

_Verify = Callable[[Candidate], Checked]


def chunk_unmeasured(
    context: Context, subject: Subject, baseline: Baseline, goal: Goal
) -> tuple[OnnxModel, Checked | None]:
    context.warn(
        f"The model was not run as it is, so all figures are planned ones. {baseline.obstacle}"
    )
    reference = Candidate(subject.model, baseline.plan.peak_bytes)
    if goal.fits(Figures(reference.peak_bytes, 0)):
        context.passes.disable("chunk", "The planned peak is already within the budget.")
    if not context.passes.wants("chunk") and not subject.source:
        return subject.model, None
    candidates, verify = _proposals(context, subject, baseline)
    simplified = [each for each in candidates if not each.changes]  # It wins a tie.
    ranked = sorted(
        [*simplified, reference, *(each for each in candidates if each.changes)],
        key=goal.planned_rank,
    )
    if better := ranked[: ranked.index(reference)]:
        with context.stage("verify") as stage:
            winner = _first_verified(context, better, verify)
            stage.summary = "The best rewrite passed." if winner else "No rewrite passed."
        if winner:
            _record(context, winner[0])
            return _as_asked(subject, winner[0].model), winner[1]
        context.passes.disable("chunk", "No rewrite could be verified.")
        return subject.reference.model, None
    context.passes.disable("chunk", _NO_LOOP)
    return (subject.reference if baseline.verifier else subject).model, None


def _record(context: Context, best: Candidate) -> None:
    if change := best.changes.get("chunk"):
        context.passes.apply("chunk")
        context.decide(chunk=best.chunking)
        context.amend("chunk", change, best.model, best.peak_bytes)
    else:
        context.passes.disable("chunk", _NO_LOOP)


def _proposals(
    context: Context, subject: Subject, baseline: Baseline
) -> tuple[list[Candidate], _Verify]:
    subject = replace(subject, obstacle=baseline.obstacle)
    if verifier := baseline.verifier:
        env = infer_shapes(subject.unfrozen.ir, subject.inputs)
        dynamic = replace(subject, model=subject.unfrozen, env=env, traced={}, source=None)
        start = simpler(context, dynamic)[0] if subject.source else dynamic
        candidates = propose_chunks(context, start)
        if start is not dynamic:
            candidates.append(Candidate(start.model, start.peak_bytes(start.model)))
        return candidates, partial(_at_smaller_sizes, baseline.loader, verifier, start)
    source = chunkable(context, subject)
    candidates = propose_chunks(context, source)
    return candidates, partial(_in_regions, baseline.loader, source)


def _at_smaller_sizes(
    loader: Loader, verifier: Verifier, source: Subject, candidate: Candidate
) -> Checked:
    """The file that is delivered runs at these sizes too, where its loops may make one trip."""
    error = verifier.verify(in_onnxruntime(loader, with_short_steps(candidate.model)))
    method = (
        f"It also ran with each computed step shortened to a {TRIPS}-way split, so that its loop "
        "makes several trips."
    )
    told = method if candidate.loops else None
    verification = Verification(status="passed", max_error=error, method=told)
    return Checked(source.model, candidate.model, verification)


def _in_regions(loader: Loader, source: Subject, candidate: Candidate) -> Checked:
    before, after, outline = source.model, candidate.model, candidate.outline
    check = verify_regions(loader, before, after, source.env_of, what="Chunked, it", loops=outline)
    if check is None or check.status == "skipped":
        raise Rejected(check.reason if check else "Its loops replace no node.")
    return Checked(before, after, check)


def _first_verified(
    context: Context, ranked: list[Candidate], verify: _Verify
) -> tuple[Candidate, Checked] | None:
    for _ in range(_MOST_VERIFICATIONS):
        if not ranked:
            break
        best, *ranked = ranked
        try:
            return best, verify(best)
        except Rejected as rejection:
            context.warn(rejection.warning)
            ranked = [each for each in ranked if _axes(each) != _axes(best)]
    return None


def _axes(candidate: Candidate) -> set[tuple[str, str]]:
    """Candidates that differ only in their steps fail alike."""
    return {(loop.root, loop.along) for loop in candidate.outline}


def _as_asked(subject: Subject, model: OnnxModel) -> OnnxModel:
    return freeze(model, subject.inputs) if subject.is_frozen and is_dynamic(model) else model
