"""Records a reference's answers on many inputs, and rejects whatever answers otherwise."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Self

from lowtide.contract.wording import counted
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import random_nodes
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.pipeline.onnx.verify.cases import Case, find_cases
from lowtide.pipeline.onnx.verify.runners import Outputs, Runner
from lowtide.runtime.ort.compare import holds_no_number, is_few, magnitude, output_errors, tolerance
from lowtide.runtime.ort.failures import Rejected, RunFailed
from lowtide.runtime.ort.wire import evict


@dataclass(frozen=True)
class Verifier:
    """The sample is the first case. `dataclasses.replace` gives another tolerance or fewer cases.

    Every comparison of a job goes through `verify`.
    """

    cases: Sequence[Case]
    tolerance: float

    @classmethod
    def against(cls, reference: Runner, model: OnnxModel, sample: Feeds, seed: int = 0) -> Self:
        """With the inputs that `model` declares and that the reference takes.

        Raises RunFailed if the reference does not answer the sample.
        """
        asked: list[Feeds] = []
        with closing(reference(iter(asked))) as answers:

            def ask(feeds: Feeds) -> Outputs | RunFailed:
                asked.append(feeds)
                return next(answers)

            cases = find_cases(model, sample, seed, ask)
        verifier = cls(cases, tolerance(model.ir))
        if len(cases) < len(asked) and random_nodes(model.ir):
            return verifier.answered_by(reference)  # The runs that it refused drew numbers too.
        return verifier

    def answered_by(self, reference: Runner) -> Self:
        """The same inputs, with another reference. Raises RunFailed unless it answers them all."""
        answers = map(_outputs, reference(self._inputs))
        pairs = zip(self.cases, answers, strict=True)
        return replace(self, cases=[replace(case, expected=each) for case, each in pairs])

    def verify(self, runner: Runner, only: Sequence[Case] = ()) -> float:
        """The worst error over the cases, or Rejected. Further outputs are not looked at."""
        cases = only or self.cases
        try:
            with closing(runner([case.feeds for case in cases])) as answers:
                return max(map(self._error, cases, answers))
        except RunFailed as failure:
            raise Rejected(f"It could not be run: {failure}") from failure

    @property
    def sample(self) -> Feeds:
        return self.cases[0].feeds

    @property
    def coverage(self) -> str:
        """The cases, in words."""
        own, *shapes = (
            [case.feeds[name].shape for name in self.sample if name in case.feeds]
            for case in self.cases
        )
        others = [tuple(each) for each in shapes if each != own]
        alike = f"{counted(len(self.cases) - len(others), 'input')} of the sample's shape"
        return f"{alike} and at {counted(len(set(others)), 'other shape')}" if others else alike

    @property
    def blank_outputs(self) -> list[str]:
        """Those that are only NaN or infinite in every case, so that agreeing proves little."""
        return [
            name
            for name in self.cases[0].expected
            if all(holds_no_number(case.expected[name]) for case in self.cases)
        ]

    @property
    def _inputs(self) -> Iterable[Feeds]:
        return [case.feeds for case in self.cases]

    @cached_property
    def _usual(self) -> dict[str, float]:
        """The median magnitude of each output that has few numbers in some case."""
        answers = [case.expected for case in self.cases]
        names = (name for name in answers[0] if any(is_few(each[name]) for each in answers))
        return {name: median(magnitude(each[name]) for each in answers) for name in names}

    def _error(self, case: Case, answer: Outputs | RunFailed) -> float:
        if isinstance(answer, RunFailed):
            raise Rejected(f"It could not be run on {case.label}: {answer}")
        if [name for name in answer if name in case.expected] != list(case.expected):
            raise Rejected("It lacks an output of the reference, or has them in another order.")
        errors = output_errors(case.expected, answer, {} if case is self.cases[0] else self._usual)
        for name, error in errors.items():
            evict(case.expected[name])
            if error > self.tolerance:
                raise Rejected(
                    f"Its outputs differ from the reference's on {case.label}: "
                    f"{self._difference(name, error)}."
                )
        return max(errors.values(), default=0.0)

    def _difference(self, name: str, error: float) -> str:
        if error == float("inf"):
            return f"{name} has another shape, or differs where it must match exactly"
        return f"{name} by {error:.1e} of its magnitude, where {self.tolerance:g} is allowed"


def _outputs(answer: Outputs | RunFailed) -> Outputs:
    if isinstance(answer, RunFailed):
        raise answer
    return answer
