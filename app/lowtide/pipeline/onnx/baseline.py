"""Measures the reference, and compares other sessions with that.

One session of the reference serves its memory, its latency and its answers. It is opened again only
if a figure of another model is in doubt.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lowtide.contract.options import allowed_overhead
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import FreeAlternative, Measurement
from lowtide.graph.onnx.defaults import with_defaults
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.capacity import refuse_runaway
from lowtide.pipeline.onnx.reference import Reference, does_not_run
from lowtide.pipeline.onnx.verify.checks import is_scaled_down, loader_for, verifier_for
from lowtide.pipeline.onnx.verify.runners import Meter, in_onnxruntime, with_slices
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.pipeline.onnx.workload import without_refused
from lowtide.runtime.ort.failures import RunFailed, TooLarge, Unsupported
from lowtide.runtime.ort.latency import paired_ratio
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.meters import Lap
from lowtide.runtime.ort.session import Footprint, Workload, activation_bytes, latency_ratio
from lowtide.targets.base import is_higher

_JITTER_SECONDS = 5e-5
"""Two processes that run the same model can differ by this much."""

_LATENCY_NOISE = 0.08
_SMALL_LATENCY_NOISE = 0.17
_PAIRING_SECONDS = 2.0
_MOST_RELOADS = 2
_LONG_JOB_SECONDS = 100.0


@dataclass(frozen=True)
class Baseline:
    reference: Reference
    loader: Loader
    verifier: Verifier | None
    """At smaller sizes, if the model is too large to measure."""
    footprint: Footprint | None = None
    obstacle: RunFailed | None = None
    """Why there is no footprint."""
    workload: Workload = field(default_factory=Workload)

    @property
    def is_scaled_down(self) -> bool:
        return self.verifier is not None and is_scaled_down(self.verifier, self.reference)


class Timing(NamedTuple):
    ratio: float
    """To report."""
    overhead: float
    small_overhead: float
    """These two are what the rewrite is known to have, at the sample and at the small request."""


def run_reference(job: Job, reference: Reference, workload: Workload) -> Baseline:
    with job.stage("baseline") as stage:
        stage.peak_bytes = reference.peak_bytes
        stage.summary = f"The planned peak in the file's order is {format_bytes(stage.peak_bytes)}."
        baseline = Baseline(reference, loader_for(job), None, workload=workload)
        if reference.obstacle:
            return without_measuring(baseline, reference.obstacle)
        meter, seed = Meter(workload), job.options.seed
        runner = in_onnxruntime(baseline.loader, as_it_came(reference), meter, impatient=True)
        runner = with_slices(runner, reference.slices)
        try:
            verifier = Verifier.against(runner, reference.model, reference.sample(seed), seed)
        except (Unsupported, TooLarge) as failure:
            refuse_runaway(reference, failure)
            return without_measuring(baseline, failure)
        except RunFailed as failure:
            with suppress(RunFailed):
                taken = without_refused(workload, baseline.loader, as_it_came(reference))
                if taken is not workload:
                    return run_reference(job, reference, taken)
            raise does_not_run(reference, failure) from None
        assert meter.footprint is not None
        held, whole = map(format_bytes, (meter.footprint.run_bytes, meter.footprint.private_bytes))
        stage.summary += f" onnxruntime uses {held} for activations, and {whole} in all."
        return replace(baseline, verifier=verifier, footprint=meter.footprint)


def without_measuring(baseline: Baseline, obstacle: RunFailed) -> Baseline:
    found = verifier_for(replace(baseline.reference, obstacle=obstacle), baseline.loader)
    verifier = None if isinstance(found, RunFailed) else found
    return replace(baseline, verifier=verifier, footprint=None, obstacle=obstacle)


def as_it_came(reference: Reference) -> OnnxModel:
    """It holds the same defaults as the file, so that neither is charged for them."""
    return with_defaults(reference.unfrozen, reference.trained)


def least_loading(baseline: Baseline, file: Path, after: Footprint) -> Footprint:
    """One file's load peak differs between processes, so one that decides is measured again."""
    assert baseline.footprint is not None
    for _ in range(_MOST_RELOADS):
        load_bytes, before_bytes = after.private_load_bytes, baseline.footprint.private_bytes
        if not is_higher(load_bytes, before_bytes) or load_bytes < after.private_run_bytes:
            break
        with baseline.loader.open(file, is_seeded=False) as session:
            after = replace(after, private_load_bytes=min(load_bytes, session.load_bytes))
    return after


def compare_latency(
    job: Job, baseline: Baseline, file: Path, after: Footprint, *, is_judged: bool
) -> Timing:
    """Noise must not choose.

    So a ratio over the limit counts only if it is beyond noise, if runs in pairs bear it out, and
    if no other process had the cores.
    """
    before, limit = baseline.footprint, allowed_overhead(job.options)
    assert before is not None

    def judged(lap: Lap, own: Lap, feeds: Feeds | None, noise: float) -> tuple[float, float]:
        ratio, jitter = latency_ratio(lap, own), _JITTER_SECONDS / max(own.seconds, 1e-9)
        is_over = ratio > (1 + limit) * (1 + noise) + jitter
        if not (is_over and is_judged) or own.is_disturbed or lap.is_disturbed:
            return ratio, min(ratio - 1, limit)
        if job.is_interrupted:
            return ratio, ratio - 1
        job.report(f"It ran at {ratio:.2f}x the latency. Timing it beside the reference.")
        assert baseline.verifier is not None
        opened = partial(baseline.loader.open, sample=feeds or baseline.verifier.sample)
        with opened(file, is_seeded=False) as new, opened(as_it_came(baseline.reference)) as old:
            seconds = min(_PAIRING_SECONDS, 100 * own.seconds)
            paired = paired_ratio(new.time, old.time, seconds=seconds, threshold=1 + limit)
        is_sure = paired.low - 1 > limit + jitter + (noise if feeds else 0)
        return paired.median, paired.median - 1 if is_sure else 0.0

    ratio, overhead = judged(after.lap, before.lap, None, _LATENCY_NOISE)
    if not (after.small_lap and before.small_lap) or overhead > limit:
        return Timing(ratio, overhead, 0.0)
    small = judged(after.small_lap, before.small_lap, baseline.workload.small, _SMALL_LATENCY_NOISE)
    return Timing(ratio, overhead, small[1])


def measurement(footprint: Footprint, reference: Footprint, ratio: float) -> Measurement:
    return Measurement(
        activation_bytes=activation_bytes(footprint, reference),
        process_bytes=footprint.process_bytes,
        private_bytes=footprint.private_bytes,
        resident_bytes=footprint.resident_bytes,
        load_bytes=footprint.private_load_bytes,
        latency_seconds=reference.lap.seconds * ratio,
    )


def free_alternatives(job: Job, baseline: Baseline) -> Iterator[FreeAlternative]:
    """What the user could have with a session option, or by saving the model once more.

    Both together do best, so a job that is long already measures only that.
    """
    before, model = baseline.footprint, as_it_came(baseline.reference)
    if before is None or baseline.verifier is None:
        return
    ways = [("the memory pattern off", model, False)]
    if not model.external_data:
        mapped = replace(model, external_data=True)
        both = ("external data and the memory pattern off", mapped, False)
        ways = [both, ("external data", mapped, True), *ways]
    workload, sample = replace(baseline.workload, small=None), baseline.verifier.sample
    for at, (name, each, has_pattern) in enumerate(ways):
        if job.is_interrupted or (at and job.deadline(_LONG_JOB_SECONDS).has_passed):
            return
        with suppress(RunFailed):
            with baseline.loader.open(each, sample, has_pattern=has_pattern) as session:
                found, _ = session.measure(workload)
            figures = measurement(found, before, latency_ratio(found.lap, before.lap))
            job.report(f"The original with {name} takes {format_bytes(found.private_bytes)}.")
            yield FreeAlternative(name=name, **figures.model_dump())
