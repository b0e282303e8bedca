"""Runs rewrites beside the reference in onnxruntime: for their memory, answers and latency."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from lowtide.contract.results import Measured, Measurement, Verification
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.facts import Feeds
from lowtide.graph.onnx.files import OnnxModel, save_model
from lowtide.graph.onnx.writing import SharedWeights
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.capacity import RUN_TIMEOUT_SECONDS
from lowtide.pipeline.onnx.cases import Case, cases_for
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.compare import holds_no_number, outputs_error, tolerance
from lowtide.runtime.ort.latency import Ratio, latency_ratio
from lowtide.runtime.ort.seeding import seeded
from lowtide.runtime.ort.session import (
    Footprint,
    RunFailed,
    Session,
    activation_bytes,
    runtime_version,
)

_PAIRING_SECONDS = 12.0
_INTERRUPTED_PAIRING_SECONDS = 2.0
_SMALL_PAIRING_SECONDS = 0.5


class Rejected(Exception):
    """A rewrite gives other answers than the reference, or none."""


class Bench:
    """Opening one measures the reference, and raises RunFailed if it does not run."""

    def __init__(self, context: Context, subject: Subject, stack: ExitStack) -> None:
        self._context, self._subject = context, subject
        self._sample = subject.sample(context.options.seed)
        self.tolerance = tolerance(subject.model.ir)
        self._shared = None
        if subject.model.external_data:
            self._shared = SharedWeights(Path(mkdtemp(dir=context.scratch)))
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
    def cases(self) -> list[Case]:
        return cases_for(self._subject, self._sample, self._context.options.seed, self._answer)

    @property
    def sample_case(self) -> Case:
        return self.cases[0]

    @property
    def resized_cases(self) -> list[Case]:
        """Those that the reference runs, the smallest first."""
        resized = (case for case in self.cases if case.inputs is not self._subject.inputs)
        return sorted((c for c in resized if c.expected is not None), key=lambda c: c.elements)

    def confirm(self, model: OnnxModel, *, threshold: float | None) -> tuple[float, float]:
        """The worst error over all cases and the latency ratio, or Rejected.

        Timing stops early once it is clear which side of `threshold` the ratio is on.
        """
        seconds = self._pairing_seconds
        with self._verified(model) as (session, error):
            ratio = latency_ratio(session, self._reference, seconds=seconds, threshold=threshold)
        return error, ratio.median

    def recheck(
        self, model: OnnxModel, *, threshold: float = math.inf
    ) -> tuple[float, Ratio, Footprint]:
        """For a rewrite that won before: all cases again, and a long timing if it seems slow."""
        with self._verified(model) as (session, error):
            pair = partial(latency_ratio, session, self._reference)
            ratio = pair(seconds=min(_SMALL_PAIRING_SECONDS, self._pairing_seconds))
            if ratio.median > threshold:
                ratio = pair(seconds=self._pairing_seconds, threshold=threshold)
        with self.open(model) as fresh:
            return error, ratio, fresh.footprint()

    @property
    def is_hurried(self) -> bool:
        """Someone is waiting after Ctrl-C. Answers are still compared on every case."""
        return self._context.is_interrupted

    @property
    def _pairing_seconds(self) -> float:
        most = _INTERRUPTED_PAIRING_SECONDS if self.is_hurried else _PAIRING_SECONDS
        return min(most, 100 * self.footprint.seconds)

    def verify(self, model: OnnxModel) -> float:
        """The worst error over all cases, or Rejected."""
        with self._verified(model) as (_, error):
            return error

    @contextmanager
    def _verified(self, model: OnnxModel) -> Iterator[tuple[Session, float]]:
        try:
            with self.open(model) as session:
                if (error := self._error(session)) > self.tolerance:
                    raise Rejected(
                        f"Dropped a rewrite whose outputs differ from the reference's by "
                        f"{error:.1e} of their magnitude; {self.tolerance:g} is allowed."
                    )
                yield session, error
        except RunFailed as failure:
            raise Rejected(f"Dropped a rewrite that onnxruntime could not run: {failure}") from None

    def verification(self, model: OnnxModel, max_error: float) -> Verification:
        if model is self._subject.unfrozen:
            method = "The model is the reference itself, and ran in onnxruntime."
            return Verification(status="passed", max_error=max_error, method=method)
        self._warn_of_blank_outputs()
        shapes = len(self.resized_cases)
        count = sum(case.expected is not None for case in self.cases) - shapes
        others = f" and at {counted(shapes, 'other shape')}" if shapes else ""
        method = (
            f"Ran beside the reference in onnxruntime on {counted(count, 'input')} "
            f"of the sample's shape{others}, with a tolerance of {self.tolerance:g}."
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

    def try_out(self, session: Session) -> tuple[Footprint, float]:
        """A fresh session's footprint, and its latency over the reference's on either side."""
        _ = self.cases  # First, or the reference's random operators would be ahead in them.
        before = self._reference.time()
        footprint = session.footprint()
        return footprint, footprint.seconds / max(min(before, self._reference.time()), 1e-9)

    def small_latency(self, model: OnnxModel) -> float:
        """The ratio at a small input, where a loop's fixed costs weigh most; 1 if there is none."""
        small = [case for case in self.resized_cases if case.elements > len(case.inputs)]
        if not small:
            return 1.0
        with self.open(model) as session:
            pair = [_On(each, small[0].feeds) for each in (session, self._reference)]
            pair[0].time()  # A first run is slower.
            return latency_ratio(*pair, seconds=_SMALL_PAIRING_SECONDS).median

    def error(self, expected: Any, actual: Any) -> float:
        names = [value.name or "" for value in self._subject.model.ir.graph.outputs]
        return outputs_error(names, expected, actual)

    def _error(self, session: Session) -> float:
        worst = 0.0
        for case in self.cases:
            if case.expected is not None:
                worst = max(worst, self.error(case.expected, session.run(case.feeds)))
                continue
            with suppress(RunFailed):  # Random operators must draw as often as the reference's.
                session.run(case.feeds)
        return worst

    def _warn_of_blank_outputs(self) -> None:
        answers = [case.expected for case in self.cases if case.expected is not None]
        blank = [
            str(value.name)
            for position, value in enumerate(self._subject.model.ir.graph.outputs)
            if all(holds_no_number(answer[position]) for answer in answers)
        ]
        if blank:
            self._context.warn(
                f"The model gives only NaN or infinity for {listing(blank)} on the inputs tried, "
                "so agreeing there proves little. Send inputs that give numbers, with --inputs "
                "sample.npz."
            )

    def _answer(self, feeds: Feeds) -> list[Any] | None:
        try:
            return self._reference.run(feeds)
        except RunFailed:
            if feeds is self._sample:
                raise
            return None

    @contextmanager
    def _saved(self, model: OnnxModel) -> Iterator[Path]:
        model = seeded(model, self._context.options.seed)
        if self._shared:
            yield self._shared.write(model.ir)
            return
        folder = Path(mkdtemp(dir=self._context.scratch))
        try:
            yield save_model(model, folder)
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
