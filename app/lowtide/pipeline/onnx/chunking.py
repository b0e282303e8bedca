"""The chunk stage: proposes rewrites that compute large tensors in pieces."""

from contextlib import suppress
from dataclasses import replace

from lowtide.contract.wording import counted
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.passes.candidate import Candidate
from lowtide.passes.chunk.candidates import LEAST_OPSET, find_candidates
from lowtide.passes.chunk.sizes import Sizes
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Case
from lowtide.pipeline.onnx.subject import Subject, traced
from lowtide.runtime.ort.session import RunFailed

_SEARCH_SHARE = 0.5


def propose_chunks(context: Context, subject: Subject, resized: list[Case]) -> list[Candidate]:
    """`resized` are inputs of other shapes that the model is known to take."""
    if subject.model.ir.opset_imports.get("", 0) < LEAST_OPSET:
        context.passes.disable("chunk", f"It needs opset {LEAST_OPSET} or later.")
    if not context.passes.wants("chunk"):
        return []
    with context.stage("chunk") as stage:
        probes = [subject.facts, *_probe(context, subject, resized)]
        sizes = Sizes.of(probes, constant_values(subject.model.ir), fixed=subject.is_fixed)
        with context.clock.search(_SEARCH_SHARE) as deadline:
            candidates = find_candidates(subject.model, sizes, deadline=deadline)
        stage.summary = f"Found {counted(len(candidates), 'way')} to lower the peak with loops."
    if not candidates:
        context.passes.disable("chunk", "No loop that the axis rules allow lowers the peak.")
    return candidates


def _probe(context: Context, subject: Subject, resized: list[Case]) -> list[Facts]:
    """The facts at the sizes that tell the most axes apart, if the model takes other sizes."""

    def changed_axes(case: Case) -> int:
        shapes = ((fact.shape, subject.inputs[name].shape) for name, fact in case.inputs.items())
        return sum(1 < new != old for pair in shapes for new, old in zip(*pair, strict=True))

    if case := max(resized, key=changed_axes, default=None):
        facts = infer_facts(subject.model.ir, case.inputs)
        other = replace(subject, inputs=case.inputs, given_sample=case.feeds, facts=facts)
        with suppress(RunFailed):
            return [traced(context, other).facts]
    return []
