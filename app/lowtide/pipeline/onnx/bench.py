"""Runs rewrites beside the reference in onnxruntime: for their memory, answers and latency."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from lowtide.contract.results import Measured, Measurement, Verification
from lowtide.contract.wording import counted
from lowtide.graph.onnx.facts import Fact, Feeds
from lowtide.graph.onnx.files import OnnxModel, save_model
from lowtide.graph.onnx.samples import resize_sample, vary_sample
from lowtide.graph.onnx.sizes import is_dynamic, other_sizes
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import RUN_TIMEOUT_SECONDS, Subject
from lowtide.runtime.ort.compare import max_error, tolerance
from lowtide.runtime.ort.latency import latency_ratio
from lowtide.runtime.ort.seeding import seeded
from lowtide.runtime.ort.session import (
    Footprint,
    RunFailed,
    Session,
    activation_bytes,
    runtime_version,
)

_PAIRING_SECONDS = 12.0
_SMALL_PAIRING_SECONDS = 0.5


@dataclass(frozen=True)
class Case:
    """An input, and the reference's answer. There is none if the reference refuses the input."""

    inputs: Mapping[str, Fact]
    feeds: Feeds
    expected: list[Any] | None

    @property
    def elements(self) -> int:
        return sum(fact.elements for fact in self.inputs.values())


class Rejected(Exception):
    """A rewrite gives other answers than the reference, or none."""


class Bench:
    """Opening one measures the reference, and raises RunFailed if it does not run."""

    def __init__(self, context: Context, subject: Subject, stack: ExitStack) -> None:
        self._context, self._subject = context, subject
        self._sample = subject.sample(context.options.seed)
        self._tolerance = tolerance(subject.model.ir)
        path = stack.enter_context(self._saved(subject.unfrozen))
        with self._session(path) as fresh:
            self.footprint = fresh.footprint()
        # A session of its own, so that random operators start where a rewrite's will.
        self._reference = stack.enter_context(self._session(path))

    @contextmanager
    def open(self, model: OnnxModel) -> Iterator[Session]:
        with self._saved(model) as path, self._session(path) as session:
            yield session

    @cached_property
    def _cases(self) -> list[Case]:
        """The sample, other values of its shape and, for a dynamic model, other shapes."""
        model, inputs = self._subject.model, self._subject.inputs
        tried = [(inputs, self._sample)]
        tried.append((inputs, vary_sample(model, self._sample, self._context.options.seed)))
        others = other_sizes(model, inputs) if is_dynamic(model) else []
        tried += [(sizes, resize_sample(model, self._sample, sizes)) for sizes in others]
        return [Case(sizes, feeds, self._answer(feeds)) for sizes, feeds in tried]

    @property
    def resized_cases(self) -> list[Case]:
        """Those that the reference runs, the smallest first."""
        resized = (case for case in self._cases if case.inputs is not self._subject.inputs)
        return sorted((c for c in resized if c.expected is not None), key=lambda c: c.elements)

    def confirm(self, model: OnnxModel, *, threshold: float | None) -> tuple[float, float]:
        """The worst error over all cases and the latency ratio, or Rejected.

        Timing stops early once it is clear which side of `threshold` the ratio is on.
        """
        seconds = min(_PAIRING_SECONDS, 100 * self.footprint.seconds)
        try:
            with self.open(model) as session:
                if (error := self._error(session)) > self._tolerance:
                    raise Rejected(
                        f"Dropped a rewrite whose outputs differ from the reference's by "
                        f"{error:.1e} of their magnitude; {self._tolerance:g} is allowed."
                    )
                ratio = latency_ratio(
                    session, self._reference, seconds=seconds, threshold=threshold
                )
        except RunFailed as failure:
            raise Rejected(f"Dropped a rewrite that onnxruntime could not run: {failure}") from None
        return error, ratio.median

    def verification(self, model: OnnxModel, max_error: float) -> Verification:
        if model is self._subject.unfrozen:
            method = "The model is the reference itself, and ran in onnxruntime."
            return Verification(status="passed", max_error=max_error, method=method)
        shapes = len(self.resized_cases)
        count = sum(case.expected is not None for case in self._cases) - shapes
        others = f" and at {counted(shapes, 'other shape')}" if shapes else ""
        method = (
            f"Ran beside the reference in onnxruntime on {counted(count, 'input')} "
            f"of the sample's shape{others}, with a tolerance of {self._tolerance:g}."
        )
        return Verification(status="passed", max_error=max_error, method=method)

    def measured(self, after: Footprint, latency_ratio: float) -> Measured:
        def measurement(footprint: Footprint, ratio: float) -> Measurement:
            return Measurement(
                activation_bytes=activation_bytes(footprint, self.footprint),
                process_bytes=footprint.process_bytes,
                latency_seconds=self.footprint.seconds * ratio,
            )

        return Measured(
            before=measurement(self.footprint, 1.0),
            after=measurement(after, latency_ratio),
            runtime_version=runtime_version(),
            threads=self._context.options.threads,
        )

    def small_latency(self, session: Session) -> float:
        """The ratio at a small input, where a loop's fixed costs weigh most; 1 if there is none."""
        small = [case for case in self.resized_cases if case.elements > len(case.inputs)]
        if not small:
            return 1.0
        pair = [_On(each, small[0].feeds) for each in (session, self._reference)]
        return latency_ratio(*pair, seconds=_SMALL_PAIRING_SECONDS).median

    def _error(self, session: Session) -> float:
        worst = 0.0
        for case in self._cases:
            if case.expected is not None:
                worst = max(worst, max_error(case.expected, session.run(case.feeds)))
                continue
            with suppress(RunFailed):  # Random operators must draw as often as the reference's.
                session.run(case.feeds)
        return worst

    def _answer(self, feeds: Feeds) -> list[Any] | None:
        try:
            return self._reference.run(feeds)
        except RunFailed:
            if feeds is self._sample:
                raise
            return None

    @contextmanager
    def _saved(self, model: OnnxModel) -> Iterator[Path]:
        folder = Path(mkdtemp(dir=self._context.scratch))
        try:
            yield save_model(seeded(model, self._context.options.seed), folder)
        finally:
            shutil.rmtree(folder)

    def _session(self, path: Path) -> Session:
        threads = self._context.options.threads
        return Session(path, self._sample, threads=threads, timeout_seconds=RUN_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class _On:
    session: Session
    feeds: Feeds

    def time(self) -> float:
        return self.session.time(self.feeds)
