"""Writes a winner, and verifies and measures those very bytes in one session."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lowtide.contract.results import Measured, Verification
from lowtide.contract.runtime import runtime_version
from lowtide.contract.wording import counted, listing
from lowtide.files.folder import MODEL
from lowtide.graph.onnx.arena.replay import replay
from lowtide.graph.onnx.defaults import with_defaults, without_defaults
from lowtide.graph.onnx.files import InvalidModel, OnnxModel, check_rewrite, load_model
from lowtide.graph.onnx.sizes import freeze
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.passes.chunk.small_trips import TRIPS, with_short_steps
from lowtide.passes.onnx_program import ArenaProgram, Loops, OnnxProgram
from lowtide.passes.pack import plan_of
from lowtide.passes.size_guard import with_every_request_large
from lowtide.passes.weights.external import maps_saved_packing
from lowtide.pipeline.graphs import validate_plan
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.baseline import Baseline, compare_latency, least_loading, measurement
from lowtide.pipeline.onnx.reference import Reference, check_effects
from lowtide.pipeline.onnx.verify.arena import prove_plan
from lowtide.pipeline.onnx.verify.checks import (
    overall,
    passed,
    worst_of,
)
from lowtide.pipeline.onnx.verify.regions import verify_regions
from lowtide.pipeline.onnx.verify.runners import Meter, Runner, in_onnxruntime, with_slices
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.pipeline.onnx.workload import ceiling_of
from lowtide.runtime.ort.failures import Rejected, RunFailed, TooLarge
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.prepack import save_with_packing
from lowtide.runtime.ort.session import Footprint, fed_bytes
from lowtide.targets.base import Metrics, Target
from lowtide.targets.onnxruntime.activations import OnnxRuntime

FAILED_AS_WRITTEN = "The model as it was written failed verification."

_NOTABLE_SECONDS = 0.05
_NOTABLE_BYTES = 8 << 20
_WORTH_MAPPING = 0.85

_BUSY = (
    "The machine was too busy to time several threads, so the latency shown is rough. The rewrite "
    "was chosen by CPU time, which that does not disturb."
)


@dataclass(frozen=True)
class Delivery:
    model: OnnxModel
    """As it was written, but without the defaults that were restored."""
    metrics: Metrics
    verification: Verification
    measured: Measured | None = None
    warnings: tuple[str, ...] = ()
    estimated_process_bytes: int | None = None


def deliver(job: Job, baseline: Baseline, target: Target[Any], program: OnnxProgram) -> Delivery:
    """Writes model.onnx, and verifies and measures those bytes. Raises Rejected or TooLarge."""
    reference, model = baseline.reference, program.shipped
    if reference.is_frozen and baseline.is_scaled_down:
        model = freeze(model, reference.inputs)
    check_rewrite(model, reference.unfrozen)
    check_effects(model, reference)
    validate_plan(job, program)
    warnings = _replayed(job, program) if isinstance(program, ArenaProgram) else []
    job.ahead = "advice and the report"
    with job.stage("save") as stage:
        file = _write(saved := with_defaults(model, reference.trained), job.output)
        written, defaults = without_defaults(load_model(file), reference.trained)
        if changed := _overrides(without_defaults(saved, reference.trained)[1], defaults):
            raise Rejected(f"It has another default for {min(changed)}.")
        meter = (
            Meter(baseline.workload)
            if baseline.footprint and model is not reference.unfrozen
            else None
        )
        try:
            checks = _checks(job, baseline, program, _File(file, written, defaults), meter)
        except Rejected as rejection:
            if meter and not meter.footprint and isinstance(rejection.__cause__, TooLarge):
                raise rejection.__cause__ from None
            if model is not reference.plain.model:
                raise
            checks = _unrepeatable(baseline, rejection)
        stage.leaves(saved, None)
        unchanged = " with its nodes unchanged" * (model is reference.model)
        stage.summary = f"Wrote the model{unchanged}. {checks.method or ''}".rstrip()
        is_unchanged = model is reference.unfrozen
        if checks.reason and (baseline.verifier or not is_unchanged):
            warnings.append(checks.reason)
        if (before := baseline.footprint) is None:
            return Delivery(model, target.estimate(program), checks, None, tuple(warnings))
        after = meter.footprint if meter and meter.footprint else before
        after = least_loading(baseline, file, after)
        is_judged = isinstance(target, OnnxRuntime)
        timing = compare_latency(job, baseline, file, after, is_judged=is_judged)
    if not is_unchanged and (before.lap.is_disturbed or after.lap.is_disturbed):
        warnings += [_BUSY] * (before.lap.seconds > _NOTABLE_SECONDS)
    measured = Measured(
        before=measurement(before, before, 1.0),
        after=measurement(after, before, timing.ratio),
        runtime_version=runtime_version(),
        threads=job.threads,
        idle_bytes=before.idle_bytes,
        ceiling=ceiling_of(after, baseline.workload, job.options),
    )
    if not isinstance(target, OnnxRuntime):
        return Delivery(model, target.estimate(program), checks, measured, tuple(warnings))
    metrics = replace(
        target.measured(after), overhead=timing.overhead, small_overhead=timing.small_overhead
    )
    if_mapped = _if_mapped(target, program, after) if job.options.memory == "activations" else None
    return Delivery(model, metrics, checks, measured, tuple(warnings), if_mapped)


def _if_mapped(target: OnnxRuntime, program: OnnxProgram, after: Footprint) -> int | None:
    """What `memory=process` would make of the same loops, if that is worth telling."""
    if after.private_bytes < max(2 * after.run_bytes, _NOTABLE_BYTES):
        return None
    with suppress(RunFailed):
        mapped_bytes = target.mapped_bytes(program, is_prepacked=maps_saved_packing())
        return mapped_bytes if mapped_bytes < _WORTH_MAPPING * after.private_bytes else None
    return None


def _write(model: OnnxModel, folder: Path) -> Path:
    """An earlier candidate's data file must not outlive it."""
    (folder / f"{MODEL}.data").unlink(missing_ok=True)
    try:
        return save_with_packing(model, folder)
    except RunFailed as failure:
        raise Rejected(f"It could not be loaded to pack its weights: {failure}") from failure


@dataclass(frozen=True)
class _File:
    """A path, and what reading it back gives."""

    path: Path
    model: OnnxModel
    defaults: Feeds


def _checks(
    job: Job, baseline: Baseline, program: OnnxProgram, file: _File, meter: Meter | None
) -> Verification:
    reference, loader = baseline.reference, baseline.loader
    if (verifier := baseline.verifier) is None:
        return _in_regions(baseline, program.loops, file.model)
    is_thawed = baseline.is_scaled_down and reference.is_frozen
    runner = in_onnxruntime(
        loader, _thawed(file.path, reference) if is_thawed else file.path, meter
    )
    error = verifier.verify(_leaving_out(file.defaults, runner))
    checks = [passed(job, verifier, error, smaller=baseline.is_scaled_down)]
    if baseline.is_scaled_down and program.loops:
        checks.append(_with_several_trips(verifier, loader, program.loops))
    if unguarded := with_every_request_large(program.shipped):
        checks.append(_past_the_size_guard(verifier, loader, unguarded))
    if isinstance(program, ArenaProgram) and baseline.footprint:
        checks.append(prove_plan(job, reference, file.model, program, verifier))
    return worst_of(checks)


def _with_several_trips(verifier: Verifier, loader: Loader, loops: Loops) -> Verification:
    """At smaller sizes, the loops of the file that is delivered may make only one."""
    error = verifier.verify(in_onnxruntime(loader, with_short_steps(loops.chunked)))
    method = (
        f"It also ran with each computed step shortened to a {TRIPS}-way split, so that its loop "
        "makes several trips."
    )
    return Verification(status="passed", max_error=error, method=method)


def _past_the_size_guard(verifier: Verifier, loader: Loader, model: OnnxModel) -> Verification:
    """Most cases are small, and went around the loops. Those as large as the sample did not."""
    sample_bytes = fed_bytes(verifier.sample)
    small = [case for case in verifier.cases if fed_bytes(case.feeds) != sample_bytes]
    runner = in_onnxruntime(loader, replace(model, is_prepacked=False))
    error = verifier.verify(runner, small) if small else 0.0
    method = "Each input also ran through the loops, which the small ones go around."
    return Verification(status="passed", max_error=error, method=method)


def _in_regions(baseline: Baseline, loops: Loops | None, written: OnnxModel) -> Verification:
    """Loops are a link of their own, since they may have to be written again for smaller sizes."""
    reference, loader = baseline.reference, baseline.loader

    def link(what: str, before: OnnxModel, after: OnnxModel) -> Verification | None:
        return verify_regions(loader, before, after, reference.env_of, what=what)

    start = reference.plain.model if reference.slicing else reference.model
    if loops is None:
        links = [link("The file", start, written)]
    else:
        source, chunked = loops.source, loops.chunked
        middle = verify_regions(
            loader, source.model, chunked, source.env_of, what="Chunked, it", loops=loops.outline
        )
        if middle is None or middle.status == "skipped":
            raise Rejected(middle.reason if middle else "Its loops replace no node.")
        first = link("Before chunking, the model", start, source.model)
        links = [first, middle, link("After chunking, the file", chunked, written)]
    if checks := list(filter(None, links)):
        return overall(
            [Verification(status="passed", method="The whole model was not run."), *checks]
        )
    reason = f"onnxruntime can't run the model here: {baseline.obstacle}"
    return Verification(status="skipped", reason=reason)


def _replayed(job: Job, program: ArenaProgram) -> list[str]:
    """Runs the plan on tagged bytes, and gives a warning about what it leaves out."""
    with job.stage("replay") as stage:
        replay(program.model.ir, program.sized.env, plan_of(program))
        steps = counted(len(program.layout.steps), "step")
        stage.summary = f"Ran {steps} on tagged bytes: every read finds its value."
    outside = [name for name, place in program.layout.values.items() if place.storage == "dynamic"]
    return [f"The arena leaves out {listing(outside)}, for want of a fixed size."] * bool(outside)


def _thawed(file: Path, reference: Reference) -> OnnxModel:
    """Only its declared shapes keep a frozen model that was never measured from smaller sizes."""
    written = load_model(file)
    own, dynamic = written.ir.graph, reference.thawed.model.ir.graph
    shapes = {value.name: value.shape for value in (*dynamic.inputs, *dynamic.outputs)}
    for value in (*own.inputs, *own.outputs):
        value.shape = shapes.get(value.name)
    return written


def _leaving_out(defaults: Feeds, runner: Runner) -> Runner:
    """An input that equals its default is not fed, so that the file's own is what runs."""
    return lambda inputs: runner(_overrides(feeds, defaults) for feeds in inputs)


def _overrides(feeds: Feeds, defaults: Feeds) -> Feeds:
    def is_default(name: str) -> bool:
        own, default = feeds[name], defaults.get(name)
        return default is not None and np.array_equal(own, default, own.dtype.kind == "f")

    return {name: array for name, array in feeds.items() if not is_default(name)}


def _unrepeatable(baseline: Baseline, rejection: Rejected) -> Verification:
    """For a file that fails with no pass applied. Only a reference that varies may be delivered."""
    if baseline.verifier:
        try:
            runner = in_onnxruntime(baseline.loader, baseline.reference.unfrozen)
            baseline.verifier.verify(with_slices(runner, baseline.reference.slices))
        except Rejected:
            reason = f"The model does not give the same answers twice, so it was kept. {rejection}"
            return Verification(status="skipped", reason=reason)
    raise InvalidModel(
        f"{FAILED_AS_WRITTEN} {rejection} This is a fault in lowtide: please report it."
    )
