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
from lowtide.passes.split import Cut, TooFewPlaces, best_cuts, describe, stage_models
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.verify import Rejected, in_stages
from lowtide.pipeline.onnx.verifying import is_scaled_down

_LEAST_HEAVY_BYTES = 1 << 20


def reference_cuts(context: Context, subject: Subject) -> list[Cut]:
    """Made before the search, so that a split that can't be had is refused early."""
    if context.options.stages == 1:
        return []
    with context.stage("cut") as stage:
        cuts = _cuts(context, subject, subject.flat)
        largest = format_bytes(min(cut.largest_bytes for cut in cuts))
        stage.summary = f"Before the search, the largest stage would hold {largest}."
    return cuts


def split_choice(
    context: Context, subject: Subject, baseline: Baseline, choice: Choice, reference: list[Cut]
) -> tuple[Split | None, list[Verification]]:
    """Write the stages. The reference's cuts compete: a loop or a kernel can't be cut inside."""
    if not reference:
        return None, []
    with context.stage("stages") as stage:
        own = reference
        if choice.model is not subject.flat:
            own = []
            with suppress(TooFewPlaces):
                own = _cuts(context, subject, choice.model)
        ranked = sorted(dict.fromkeys([*own, *reference]), key=lambda cut: cut.rank)
        cut, split, check = _first_verified(context, subject, baseline, ranked)
        context.passes.apply("stages")
        _warn_of_a_heavy_weight(context, split)
        stage.summary = (
            f"Wrote {len(split.stages)} stages. The largest holds "
            f"{format_bytes(cut.largest_bytes)}, and {format_bytes(sum(cut.crossing_bytes))} "
            "cross the cuts."
        )
        if cut not in own:
            stage.summary += " They are cut from the model before the search, which splits better."
    return split, [check]


def _cuts(context: Context, subject: Subject, model: OnnxModel) -> list[Cut]:
    whole = with_defaults(model, subject.trained)
    return best_cuts(whole, subject.inputs, subject.traced, context.options.stages)


def _warn_of_a_heavy_weight(context: Context, split: Split) -> None:
    heaviest = max(split.layout, key=lambda weight: weight.size_bytes, default=None)
    share_bytes = sum(weight.size_bytes for weight in split.layout) / len(split.stages)
    if heaviest and heaviest.size_bytes > max(share_bytes, _LEAST_HEAVY_BYTES):
        context.warn(
            f"The stages are uneven, because {heaviest.name} alone takes "
            f"{format_bytes(heaviest.size_bytes)} and no weight is divided. More stages won't "
            "make the one that holds it much smaller."
        )


def _first_verified(
    context: Context, subject: Subject, baseline: Baseline, ranked: Iterable[Cut]
) -> tuple[Cut, Split, Verification]:
    """Writes each cut's stages in turn, over those of the last, until their files pass."""
    rejections = []
    for cut in ranked:
        split = describe(cut, models := stage_models(cut))
        files = [context.output / stage.file for stage in split.stages]
        for file, model in zip(files, models, strict=True):
            check_rewrite(model, cut.analysis.model)
            write_model(model.ir, file, external_data=model.external_data)
        try:
            return cut, split, _chained(subject, baseline, cut.analysis.model, files)
        except Rejected as rejection:
            rejections.append(rejection)
    raise BadInput(
        f"No cut of the model into {len(models)} stages could be verified. {rejections[0]} "
        "Ask for another number of stages."
    )


def _chained(
    subject: Subject, baseline: Baseline, whole: OnnxModel, files: Sequence[Path]
) -> Verification:
    verifier = baseline.verifier
    if verifier is None or (subject.is_frozen and is_scaled_down(verifier, subject)):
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
