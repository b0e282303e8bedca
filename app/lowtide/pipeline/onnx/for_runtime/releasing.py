"""Offers each candidate in the forms that decide how much onnxruntime holds beyond live bytes."""

from dataclasses import dataclass, replace

from lowtide.graph.onnx.costs import flops
from lowtide.passes.candidate import Candidate, Release
from lowtide.passes.release import release_obstacle
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject


@dataclass(frozen=True)
class _Expectation:
    """A first guess, which the tournament's measurements correct."""

    held: float
    """Resident bytes for each live byte."""
    overhead: float
    change: str = ""


_PLAIN = _Expectation(2.4, 0.0)
_RELEASED = {
    Release.NO_PATTERN: _Expectation(
        1.5, 0.005, "Wrapped the model in an If that keeps onnxruntime from preallocating."
    ),
    Release.NO_REUSE: _Expectation(
        1.2,
        0.02,
        "Wrapped the model in an If, and hid its shapes, so that onnxruntime frees each tensor "
        "after its last reader.",
    ),
}


def as_it_is(candidate: Candidate) -> Candidate:
    """With the memory that onnxruntime is expected to hold in place of the planned peak."""
    return _expecting(candidate, _PLAIN)


def released(context: Context, subject: Subject, candidates: list[Candidate]) -> list[Candidate]:
    """Each in each released form, if there can be any."""
    if obstacle := release_obstacle(subject.model):
        context.passes.disable("release", obstacle)
    if not context.passes.wants("release"):
        return []
    forms = [Release.NO_PATTERN] if _is_convolutional(subject) else list(_RELEASED)
    return [in_form(candidate, form) for candidate in candidates for form in forms]


def in_form(candidate: Candidate, form: Release) -> Candidate:
    return replace(_expecting(candidate, _RELEASED[form]), release=form)


def _expecting(candidate: Candidate, expected: _Expectation) -> Candidate:
    """Outputs get memory of their own, and only what the nodes use inside is held many times."""
    held_bytes = int(candidate.inner_bytes * expected.held)
    return replace(
        candidate,
        peak_bytes=held_bytes + candidate.apart_bytes,
        overhead=candidate.overhead + expected.overhead,
        changes=candidate.changes | ({"release": expected.change} if expected.change else {}),
    )


def _is_convolutional(subject: Subject) -> bool:
    """Such a model needs its shapes for the fast layout and fusions of its convolutions."""
    env, total, convolving = subject.env, 0.0, 0.0
    for node in subject.model.ir.graph:
        total += (work := flops(node, env))
        if node.op_type in ("Conv", "ConvTranspose"):
            convolving += work
    return convolving > total / 2
