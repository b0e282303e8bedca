"""The chunk stage: proposes rewrites that compute large tensors in pieces."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from lowtide.contract.wording import counted
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.conversion import NotConvertible, upgraded
from lowtide.graph.onnx.facts import Fact, Facts
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.passes.candidate import Candidate
from lowtide.passes.chunk.candidates import LEAST_OPSET, candidate_of, find_candidates
from lowtide.passes.chunk.planner import Solved
from lowtide.passes.chunk.sizes import Sizes
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.cases import Case
from lowtide.pipeline.onnx.sizing import traced
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.session import RunFailed

_SEARCH_SHARE = 0.5


def propose_chunks(context: Context, subject: Subject, resized: list[Case]) -> list[Candidate]:
    """`resized` are inputs of other shapes that the model is known to take."""
    if context.passes.wants("chunk"):
        subject = chunkable(context, subject)
    if not context.passes.wants("chunk"):
        return []
    with context.stage("chunk") as stage:
        probes = [subject.facts, *_probes(context, subject, resized)]
        sizes = Sizes.of(probes, constant_values(subject.model.ir), fixed=subject.is_fixed)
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


def chunkable(context: Context, subject: Subject) -> Subject:
    """The subject with its functions inlined, at an opset that has what loops are made of."""
    try:
        model = upgraded(subject.flat, LEAST_OPSET)
    except NotConvertible as error:
        context.passes.disable("chunk", f"It needs opset {LEAST_OPSET} or later. {error}")
        return subject
    if model is subject.model:
        return subject
    return replace(
        subject, model=model, facts=infer_facts(model.ir, subject.inputs, subject.traced)
    )


def _probes(context: Context, subject: Subject, resized: list[Case]) -> list[Facts]:
    """The facts at other sizes: at all of them, or at few where each costs a traced run."""
    sample = _shapes(subject.inputs)

    def changes(case: Case) -> set[int]:
        pairs = zip(_shapes(case.inputs), sample, strict=True)
        return {at for at, (new, old) in enumerate(pairs) if 1 < new != old}

    telling = [case for case in resized if changes(case)] or resized
    if not subject.traced:
        probes = [infer_facts(subject.model.ir, case.inputs) for case in telling]
        most = max(map(len, probes), default=0)  # Inference stops where sizes don't suit a model.
        return [facts for facts in probes if len(facts) == most]
    probes, varied = [], set[int]()
    for case in sorted(telling, key=lambda case: -len(changes(case))):
        if probes and changes(case) <= varied:
            continue
        facts = infer_facts(subject.model.ir, case.inputs)
        other = replace(subject, inputs=case.inputs, given_sample=case.feeds, facts=facts)
        with suppress(RunFailed):
            probes.append(traced(context, other).facts)
            varied |= changes(case)
    return probes


def _shapes(inputs: Mapping[str, Fact]) -> list[int]:
    return [size for name in sorted(inputs) for size in inputs[name].shape]
