"""The option `stages`: the model is also written as a pipeline, whose chained run is verified."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Verification
from lowtide.contract.split import Split
from lowtide.graph.onnx.defaults import with_defaults
from lowtide.graph.onnx.files import OnnxModel, check_rewrite, load_model
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.value_numbers import ValueNumbers
from lowtide.graph.onnx.writer import write_model
from lowtide.passes.split.cuts import Cut, TooFewPlaces, best_cuts
from lowtide.passes.split.stages import describe, stage_models
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.baseline import Baseline
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.onnx.verify.checks import is_scaled_down
from lowtide.pipeline.onnx.verify.runners import in_stages
from lowtide.runtime.ort.failures import Rejected

_LEAST_HEAVY_BYTES = 1 << 20


def reference_cuts(job: Job, reference: Reference) -> list[Cut]:
    """Made before the search, so that a split that can't be had is refused early."""
    if job.options.stages == 1:
        return []
    with job.stage("cut") as stage:
        cuts = _cuts(job, reference, reference.flat.model)
        largest = format_bytes(min(cut.largest_bytes for cut in cuts))
        stage.summary = f"Before the search, the largest stage would hold {largest}."
    return cuts


def write_stages(
    job: Job, baseline: Baseline, delivered: OnnxModel, unsearched: list[Cut]
) -> tuple[Split | None, list[Verification]]:
    """The reference's own cuts compete, since a loop or a kernel can't be cut inside."""
    if not unsearched:
        return None, []
    reference = baseline.reference
    with job.stage("stages") as stage:
        own = unsearched
        if delivered is not reference.flat.model:
            own = []
            with suppress(TooFewPlaces):
                own = _cuts(job, reference, delivered)
        ranked = sorted(dict.fromkeys([*own, *unsearched]), key=lambda cut: cut.rank)
        cut, split, check = _first_verified(job, reference, baseline, ranked)
        _warn_of_a_heavy_weight(job, split)
        stage.summary = (
            f"Wrote {len(split.stages)} stages. The largest holds "
            f"{format_bytes(cut.largest_bytes)}, and {format_bytes(sum(cut.crossing_bytes))} "
            "cross the cuts."
        )
        if cut not in own:
            stage.summary += " They are cut from the model before the search, which splits better."
    return split, [check]


def _cuts(job: Job, reference: Reference, model: OnnxModel) -> list[Cut]:
    whole = with_defaults(model, reference.trained)
    return best_cuts(whole, reference.inputs, reference.traced, job.options.stages)


def _warn_of_a_heavy_weight(job: Job, split: Split) -> None:
    heaviest = max(split.layout, key=lambda weight: weight.size_bytes, default=None)
    share_bytes = sum(weight.size_bytes for weight in split.layout) / len(split.stages)
    if heaviest and heaviest.size_bytes > max(share_bytes, _LEAST_HEAVY_BYTES):
        job.warn(
            f"The stages are uneven, because {heaviest.name} alone takes "
            f"{format_bytes(heaviest.size_bytes)} and no weight is divided. More stages won't "
            "make the one that holds it much smaller."
        )


def _first_verified(
    job: Job, reference: Reference, baseline: Baseline, ranked: Iterable[Cut]
) -> tuple[Cut, Split, Verification]:
    """Writes each cut's stages in turn, over those of the last, until their files pass."""
    rejections = []
    for cut in ranked:
        split = describe(cut, models := stage_models(cut))
        files = [job.output / stage.file for stage in split.stages]
        for file, model in zip(files, models, strict=True):
            check_rewrite(model, cut.analysis.model)
            write_model(model.ir, file, external_data=model.external_data)
        try:
            return cut, split, _chained(reference, baseline, cut.analysis.model, files)
        except Rejected as rejection:
            rejections.append(rejection)
    raise BadInput(
        f"No cut of the model into {len(models)} stages could be verified. {rejections[0]} "
        "Ask for another number of stages."
    )


def _chained(
    reference: Reference, baseline: Baseline, whole: OnnxModel, files: Sequence[Path]
) -> Verification:
    verifier = baseline.verifier
    if verifier is None or (reference.is_frozen and is_scaled_down(verifier, reference)):
        return _compared(whole, files)
    returned = list(map(name_of, whole.ir.graph.outputs))
    error = verifier.verify(in_stages(baseline.loader, files, returned))
    method = (
        f"The {len(files)} chained stages ran in onnxruntime on {verifier.coverage}, and gave the "
        f"reference's outputs within {verifier.tolerance:g}."
    )
    return Verification(status="passed", max_error=error, method=method)


def _compared(whole: OnnxModel, files: Sequence[Path]) -> Verification:
    """Cutting only moves nodes, so each output must keep its value number."""
    numbers, made = ValueNumbers(), dict[str, int]()
    for file in files:
        made |= numbers.visit(load_model(file).ir, made)
    for name, number in numbers.visit(whole.ir).items():
        if made.get(name) != number:
            raise Rejected(f"The stages compute {name} otherwise than the whole model does.")
    method = "The chained stages were not run. They hold the whole model's nodes, wired alike."
    return Verification(status="passed", method=method)
