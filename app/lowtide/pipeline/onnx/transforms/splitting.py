"""The option `stages`: the model is also written as a pipeline, whose chained run is verified."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Verification
from lowtide.contract.split import Split
from lowtide.contract.wording import counted
from lowtide.graph.onnx.checking import check_rewrite
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.trained import with_defaults
from lowtide.graph.onnx.writing import write_model
from lowtide.passes.split import Cut, TooFewPlaces, best_cuts, describe, stage_models
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Bench, Rejected
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.session import RunFailed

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
        cut, models, error = _first_verified(ranked, baseline.bench)
        split = describe(cut, models)
        for each, model in zip(split.stages, models, strict=True):
            write_model(model.ir, context.output / each.file, external_data=model.external_data)
        context.passes.apply("stages")
        _warn_of_a_heavy_weight(context, split)
        stage.summary = (
            f"Wrote {len(models)} stages. The largest holds {format_bytes(cut.largest_bytes)}, "
            f"and {format_bytes(sum(cut.crossing_bytes))} cross the cuts."
        )
        if cut not in own:
            stage.summary += " They are cut from the model before the search, which splits better."
    return split, _verification(context, baseline, choice.verification, error)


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
    ranked: Iterable[Cut], bench: Bench | None
) -> tuple[Cut, list[OnnxModel], float]:
    rejections = []
    for cut in ranked:
        models = stage_models(cut)
        for model in models:
            check_rewrite(model, cut.anatomy.model)
        try:
            return cut, models, _chained_error(bench, cut.anatomy.model, models) if bench else 0.0
        except Rejected as rejection:
            rejections.append(rejection)
    raise BadInput(
        f"No cut of the model into {len(models)} stages could be verified. {rejections[0]} "
        "Ask for another number of stages."
    )


def _chained_error(bench: Bench, whole: OnnxModel, stages: Sequence[OnnxModel]) -> float:
    """The worst error over the bench's cases. Only one stage is loaded at a time."""
    returned = list(map(name_of, whole.ir.graph.outputs))
    runs: list[dict[str, Any]] = [dict(case.feeds) for case in bench.cases]
    for at, stage in enumerate(stages):
        try:
            _advance(bench, stage, runs)
        except RunFailed as failure:
            raise Rejected(f"onnxruntime could not run stage {at}: {failure}") from None
        wanted = {*returned, *(v.name for each in stages[at + 1 :] for v in each.ir.graph.inputs)}
        runs = [{name: run[name] for name in run.keys() & wanted} for run in runs]
    error = max(
        bench.error(case.expected, [run[name] for name in returned])
        for case, run in zip(bench.cases, runs, strict=True)
        if case.expected is not None
    )
    if error > bench.tolerance:
        raise Rejected(
            f"The chained stages differ from the reference by {error:.1e} of its outputs' "
            f"magnitude; {bench.tolerance:g} is allowed."
        )
    return error


def _advance(bench: Bench, stage: OnnxModel, runs: Sequence[dict[str, Any]]) -> None:
    """A case that the reference refuses is run too, so that random operators draw as often."""
    graph = stage.ir.graph
    with bench.open(stage) as session:
        for case, run in zip(bench.cases, runs, strict=True):
            feeds = {name: run[name] for name in map(name_of, graph.inputs) if name in run}
            with suppress(*([RunFailed] if case.expected is None else [])):
                run.update(zip(map(name_of, graph.outputs), session.run(feeds), strict=True))


def _verification(
    context: Context, baseline: Baseline, whole: Verification, error: float
) -> Verification:
    if (bench := baseline.bench) is None:
        context.warn("The chained stages are not verified, because the model can't be run here.")
        field = "reason" if whole.status == "skipped" else "method"
        told = f"{getattr(whole, field)} The chained stages were not run."
        return whole.model_copy(update={field: told})
    inputs = counted(sum(case.expected is not None for case in bench.cases), "input")
    method = (
        f"The {context.options.stages} chained stages ran in onnxruntime on {inputs}, and gave "
        f"the reference's outputs within {bench.tolerance:g}."
    )
    worst = max(whole.max_error or 0.0, error)
    return whole.model_copy(update={"method": f"{whole.method} {method}", "max_error": worst})
