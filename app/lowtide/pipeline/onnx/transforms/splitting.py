"""The option `stages`: the model is also written as a pipeline, whose chained run is verified."""

from collections.abc import Iterable
from contextlib import suppress

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Verification
from lowtide.contract.split import Split
from lowtide.graph.onnx.checking import check_rewrite
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.trained import with_defaults
from lowtide.graph.onnx.writing import write_model
from lowtide.passes.split import Cut, TooFewPlaces, best_cuts, describe, stage_models
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.verify import Rejected, Verifier, in_stages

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
) -> tuple[Split | None, Verification]:
    """Write the stages. The reference's cuts compete: a loop or a kernel can't be cut inside."""
    if not reference:
        return None, choice.verification
    with context.stage("stages") as stage:
        own = reference
        if choice.model is not subject.flat:
            own = []
            with suppress(TooFewPlaces):
                own = _cuts(context, subject, choice.model)
        ranked = sorted(dict.fromkeys([*own, *reference]), key=lambda cut: cut.rank)
        cut, split, error = _first_verified(
            context, ranked, baseline, _chain_verifier(subject, baseline)
        )
        context.passes.apply("stages")
        _warn_of_a_heavy_weight(context, split)
        stage.summary = (
            f"Wrote {len(split.stages)} stages. The largest holds "
            f"{format_bytes(cut.largest_bytes)}, and {format_bytes(sum(cut.crossing_bytes))} "
            "cross the cuts."
        )
        if cut not in own:
            stage.summary += " They are cut from the model before the search, which splits better."
    return split, _verification(
        context, _chain_verifier(subject, baseline), choice.verification, error
    )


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


def _chain_verifier(subject: Subject, baseline: Baseline) -> Verifier | None:
    """Stages with frozen shapes can't be run at smaller sizes."""
    return None if subject.is_frozen and not baseline.profiler else baseline.verifier


def _first_verified(
    context: Context, ranked: Iterable[Cut], baseline: Baseline, verifier: Verifier | None
) -> tuple[Cut, Split, float]:
    """Writes each cut's stages in turn, over those of the last, until their files pass."""
    rejections = []
    for cut in ranked:
        split = describe(cut, models := stage_models(cut))
        files = [context.output / stage.file for stage in split.stages]
        for file, model in zip(files, models, strict=True):
            check_rewrite(model, cut.anatomy.model)
            write_model(model.ir, file, external_data=model.external_data)
        chain = in_stages(
            baseline.loader, files, list(map(name_of, cut.anatomy.model.ir.graph.outputs))
        )
        try:
            return cut, split, verifier.verify(chain) if verifier else 0.0
        except Rejected as rejection:
            rejections.append(rejection)
    raise BadInput(
        f"No cut of the model into {len(models)} stages could be verified. {rejections[0]} "
        "Ask for another number of stages."
    )


def _verification(
    context: Context, verifier: Verifier | None, whole: Verification, error: float
) -> Verification:
    if verifier is None:
        context.warn("The chained stages are not verified, because the model can't be run here.")
        field = "reason" if whole.status == "skipped" else "method"
        told = f"{getattr(whole, field)} The chained stages were not run."
        return whole.model_copy(update={field: told})
    method = (
        f"The {context.options.stages} chained stages ran in onnxruntime on {verifier.coverage}, "
        f"and gave the reference's outputs within {verifier.tolerance:g}."
    )
    worst = max(whole.max_error or 0.0, error)
    return whole.model_copy(update={"method": f"{whole.method} {method}", "max_error": worst})
