"""Verifies a rewrite and then times it, in one session, which the verifier's runs warm up."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from lowtide.graph.onnx.files import OnnxModel
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.verify import Rejected, Verifier, in_session
from lowtide.runtime.ort.latency import Ratio
from lowtide.runtime.ort.session import Footprint, RunFailed, Session


def confirm(
    profiler: Profiler, verifier: Verifier, model: OnnxModel, *, threshold: float | None
) -> tuple[float, float]:
    """The worst error over all cases and the latency ratio, or Rejected."""
    with _opened(profiler, model) as session:
        return verifier.verify(in_session(session)), profiler.latency(session, threshold).median


def recheck(
    profiler: Profiler, verifier: Verifier, model: OnnxModel, *, threshold: float = math.inf
) -> tuple[float, Ratio, Footprint]:
    """For a rewrite that won before: all cases again, and a long timing only if it seems slow."""
    with _opened(profiler, model) as session:
        error, ratio = verifier.verify(in_session(session)), profiler.brief_latency(session)
        if ratio.median > threshold:
            ratio = profiler.latency(session, threshold)
    return error, ratio, profiler.footprint_of(model)


@contextmanager
def _opened(profiler: Profiler, model: OnnxModel) -> Iterator[Session]:
    try:
        with profiler.open(model) as session:
            yield session
    except RunFailed as failure:
        raise Rejected(f"It could not be run: {failure}") from None
