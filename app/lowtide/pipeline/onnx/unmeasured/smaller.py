"""Verifies rewrites of a dynamic model on the whole model, at shapes small enough to run."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from lowtide.contract.results import Verification
from lowtide.contract.wording import counted
from lowtide.graph.onnx.resizing import halved_sizes
from lowtide.graph.onnx.samples import resize_sample
from lowtide.graph.onnx.shapes import infer_facts, unresolved
from lowtide.passes.candidate import Candidate
from lowtide.passes.chunk.rehearsal import TRIPS, with_short_steps
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Bench
from lowtide.pipeline.onnx.capacity import is_quick_to_check
from lowtide.pipeline.onnx.cases import Case
from lowtide.pipeline.onnx.sizing import shapes_text
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.session import RunFailed, TooLarge, Unsupported

_MOST_ATTEMPTS = 3
_HALVINGS_AFTER_TOO_LARGE = 3


@dataclass(frozen=True)
class SmallerShapes:
    subject: Subject
    bench: Bench

    @classmethod
    def open(cls, context: Context, subject: Subject, stack: ExitStack) -> Self | None:
        """None if the model runs at no smaller shape."""
        model, attempts = subject.unfrozen, 0
        unknown = len(unresolved(model.ir, infer_facts(model.ir, subject.inputs)))
        ladder = halved_sizes(model, subject.inputs)
        for inputs in ladder:
            facts = infer_facts(model.ir, inputs)
            if len(unresolved(model.ir, facts)) > unknown or not is_quick_to_check(model, facts):
                continue
            sample = subject.given_sample and resize_sample(model, subject.given_sample, inputs)
            small = Subject(model, model, inputs, sample, facts, traced={})
            try:
                return cls(small, Bench(context, small, stack))
            except Unsupported:
                return None
            except RunFailed as failure:
                if (attempts := attempts + 1) == _MOST_ATTEMPTS:
                    return None
                for _ in range(_HALVINGS_AFTER_TOO_LARGE * isinstance(failure, TooLarge)):
                    with suppress(StopIteration):
                        next(ladder)
        return None

    @property
    def cases(self) -> list[Case]:
        return [*self.bench.resized_cases, self.bench.sample_case]

    def verify(self, candidate: Candidate) -> Verification:
        """Or Rejected."""
        models = [candidate.model, with_short_steps(candidate.model)]
        others = counted(len(self.bench.resized_cases), "other shape")
        method = (
            f"Not run at the sizes asked for. Ran the whole model beside the reference in "
            f"onnxruntime on 2 inputs with {shapes_text(self.subject.inputs)} and at {others}: "
            f"as it is written, and with each computed step shortened to a {TRIPS}-way split, so "
            f"that its loop makes several trips. The tolerance was {self.bench.tolerance:g}."
        )
        error = max(map(self.bench.verify, models))
        return Verification(status="passed", max_error=error, method=method)
