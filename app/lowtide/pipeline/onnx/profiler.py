"""Measures the memory and latency of rewrites beside the reference, in onnxruntime."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property

from lowtide.contract.results import Measured, Measurement
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.samples import resize_sample
from lowtide.graph.onnx.sizes import Sizes, other_sizes, tolerated_sizes
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.latency import Ratio, latency_ratio
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.session import (
    Footprint,
    RunFailed,
    Session,
    activation_bytes,
    runtime_version,
)

_PAIRING_SECONDS = 12.0
_INTERRUPTED_PAIRING_SECONDS = 2.0
_BRIEF_PAIRING_SECONDS = 0.5


class Profiler:
    """Opening one measures the reference, and raises RunFailed if it does not run."""

    def __init__(
        self, context: Context, subject: Subject, loader: Loader, stack: ExitStack
    ) -> None:
        self._context, self._subject, self._loader = context, subject, loader
        self._sample = subject.sample(context.options.seed)
        with ExitStack() as opened:
            self._reference = opened.enter_context(self.open(subject.unfrozen))
            self.footprint = self._reference.footprint()
            stack.push(opened.pop_all())

    def open(self, model: OnnxModel) -> AbstractContextManager[Session]:
        return self._loader.open(model, self._sample)

    def footprint_of(self, model: OnnxModel) -> Footprint:
        with self.open(model) as fresh:
            return fresh.footprint()

    def try_out(self, session: Session) -> tuple[Footprint, float]:
        """A fresh session's footprint, and its latency over the reference's on either side."""
        before = self._reference.time()
        footprint = session.footprint()
        return footprint, footprint.seconds / max(min(before, self._reference.time()), 1e-9)

    def latency(self, session: Session, threshold: float | None) -> Ratio:
        """Timing stops early once it is clear which side of `threshold` the ratio is on."""
        seconds = self._pairing_seconds
        return latency_ratio(session, self._reference, seconds=seconds, threshold=threshold)

    def brief_latency(self, session: Session) -> Ratio:
        seconds = min(_BRIEF_PAIRING_SECONDS, self._pairing_seconds)
        return latency_ratio(session, self._reference, seconds=seconds)

    def small_latency(self, model: OnnxModel) -> float:
        """The ratio at a small input, where a loop's fixed costs weigh most; 1 if there is none."""
        if (feeds := self._small_input) is None:
            return 1.0
        with self.open(model) as session:
            pair = [_On(each, feeds) for each in (session, self._reference)]
            pair[0].time()  # A first run is slower.
            return latency_ratio(*pair, seconds=_BRIEF_PAIRING_SECONDS).median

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
            threads=self._loader.threads,
        )

    @cached_property
    def _small_input(self) -> Feeds | None:
        """The smallest that the reference runs, in which some axis is longer than 1."""
        model, inputs = self._subject.model, self._subject.inputs

        def smallest(several: list[Sizes]) -> Sizes | None:
            telling = (sizes for sizes in several if _elements(sizes) > len(sizes))
            return next(filter(self._runs, sorted(telling, key=_elements)), None)

        sizes = smallest(other_sizes(model, inputs))
        sizes = sizes or smallest(tolerated_sizes(model, inputs, self._runs))
        return resize_sample(model, self._sample, sizes) if sizes else None

    def _runs(self, sizes: Sizes) -> bool:
        try:
            self._reference.time(resize_sample(self._subject.model, self._sample, sizes))
        except RunFailed:
            return False
        return True

    @property
    def _pairing_seconds(self) -> float:
        """Someone is waiting after Ctrl-C."""
        hurried = self._context.is_interrupted
        most = _INTERRUPTED_PAIRING_SECONDS if hurried else _PAIRING_SECONDS
        return min(most, 100 * self.footprint.seconds)


def _elements(sizes: Sizes) -> int:
    return sum(info.elements for info in sizes.values())


@dataclass(frozen=True)
class _On:
    session: Session
    feeds: Feeds

    def time(self) -> float:
        return self.session.time(self.feeds)
