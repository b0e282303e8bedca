"""The chunk stage: proposes rewrites that compute large tensors in pieces."""

from dataclasses import replace

from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.conversion import NotConvertible, upgraded
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.passes.candidate import Candidate
from lowtide.passes.chunk.candidates import LEAST_OPSET, candidate_of, find_candidates
from lowtide.passes.chunk.guards import assumptions
from lowtide.passes.chunk.planner import Solved
from lowtide.passes.chunk.sizes import Sizes
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject

_SEARCH_SHARE = 0.5


def propose_chunks(context: Context, subject: Subject) -> list[Candidate]:
    if context.passes.wants("chunk"):
        subject = chunkable(context, subject)
    if not context.passes.wants("chunk"):
        return []
    with context.stage("chunk") as stage:
        sizes = Sizes.of(subject.model.ir, subject.inputs_with_settings, subject.traced)
        if context.recalled and context.recalled.chunk:
            stage.summary = "Took the loops that won before."
            return [candidate_of(subject.model, sizes, context.recalled.chunk)]
        solved = Solved()
        with context.clock.search(_SEARCH_SHARE) as deadline:
            candidates = find_candidates(subject.model, sizes, deadline=deadline, solved=solved)
        stage.summary = (
            f"Found {counted(len(candidates), 'way')} to lower the peak with loops. Like subgraphs "
            f"were solved once: {len(solved.found):,} found, {len(solved.regions):,} solved."
        )
    if not candidates:
        context.passes.disable("chunk", "No loop that the axis rules allow lowers the peak.")
    return candidates


def explain_guards(context: Context, delivered: OnnxModel) -> None:
    if assumed := assumptions(delivered.ir):
        context.amend(
            "chunk",
            f"Guards check that {listing(assumed)}. Where one fails, the loops that rely on it "
            "make one whole trip, with the same answers and no saving.",
        )


def chunkable(context: Context, subject: Subject) -> Subject:
    """The subject with its functions inlined, at an opset that has what loops are made of."""
    try:
        model = upgraded(subject.flat, LEAST_OPSET)
    except NotConvertible as error:
        context.passes.disable("chunk", f"It needs opset {LEAST_OPSET} or later. {error}")
        return subject
    if model is subject.model:
        return subject
    return replace(subject, model=model, env=infer_shapes(model.ir, subject.inputs, subject.traced))
