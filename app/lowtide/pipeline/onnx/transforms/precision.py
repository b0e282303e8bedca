"""The option `precision`: as much of the model in fp16 as keeps its answers within tolerance."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Verification
from lowtide.contract.wording import counted
from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.files import OnnxModel, clone_model, weight_bytes
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.trained import GRADIENT_SUFFIX
from lowtide.passes.precision import half_nodes, in_half, misfits, plain_casts, with_magnitudes
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.sizing import sized
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.verify import Rejected, Verifier, in_onnxruntime
from lowtide.pipeline.onnx.verifying import (
    is_scaled_down,
    loader_for,
    unchecked,
    verifier_for,
    with_check,
)
from lowtide.runtime.ort.compare import HALF_PRECISION_TOLERANCE
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.session import RunFailed

_MOST_TRIALS = 15
_SEARCH_SHARE = 0.6
"""Of the tolerance. A search that used all of it on the sample would miss it on other inputs."""

_NO_GAIN = (
    "onnxruntime's CPU provider runs most fp16 operators in fp32, between casts, so there the "
    "model is a smaller file but gains no memory or speed. Use target=arena, or run it on a "
    "device that computes in fp16."
)
_SAME_PEAK = (
    "fp16 does not by itself lower this model's peak: its largest tensors stay in fp32, for a "
    "sensitive operator or to keep within the tolerance."
)


@dataclass(frozen=True)
class _Full:
    """The fp32 model, ready to be converted."""

    model: OnnxModel
    facts: Facts
    masters: set[str]

    def choose(self, out_of_range: set[str]) -> list[str]:
        return half_nodes(self.model.ir, self.facts, out_of_range, self.masters)

    def convert(self, chosen: Sequence[str]) -> OnnxModel:
        return in_half(self.model, self.facts, set(chosen), self.masters)


def in_mixed_precision(context: Context, subject: Subject) -> Subject:
    if context.options.precision == "fp32":
        return subject
    with context.stage("precision") as stage:
        full = _prepared(subject)
        if not (wanted := full.choose(set())):
            raise BadInput(
                "The model has no fp32 product, convolution or table that could be in fp16. "
                "Leave out the option precision."
            )
        loader = loader_for(context)
        if isinstance(verifier := verifier_for(subject, loader), RunFailed):
            chosen, check = wanted, unchecked("The conversion to fp16", verifier)
            context.warn(check.reason or "")
        else:
            in_range = full.choose(_out_of_range(full, loader, verifier))
            chosen, error = _most_that_pass(in_range, full, loader, verifier)
            check = _passed(error, smaller=is_scaled_down(verifier, subject))
        model = full.convert(chosen)
        mixed = sized(context, model, subject.inputs, subject.given_sample, subject.trained)
        context.passes.apply("precision")
        stage.summary = _summary(subject.model, model, len(chosen), len(wanted))
        stage.leaves(mixed.model, peak_bytes := mixed.peak_bytes(mixed.model))
        if context.options.target == "onnxruntime":
            context.warn(_NO_GAIN)
        elif peak_bytes >= subject.peak_bytes(subject.model):
            context.warn(_SAME_PEAK)
    return with_check(mixed, subject, check)


def _prepared(subject: Subject) -> _Full:
    try:
        model = clone_model(inlined(subject.unfrozen))
    except NotConvertible as error:
        raise BadInput(
            f"The model can't be converted to fp16. {error} Export it without functions."
        ) from None
    facts = infer_facts(model.ir, subject.inputs, subject.traced)
    plain_casts(model.ir, facts)
    outputs = map(name_of, model.ir.graph.outputs)
    masters = {n.removesuffix(GRADIENT_SUFFIX) for n in outputs if n.endswith(GRADIENT_SUFFIX)}
    return _Full(model, facts, masters)


def _out_of_range(full: _Full, loader: Loader, verifier: Verifier) -> set[str]:
    """Verifying alone would miss some: onnxruntime's CPU provider keeps many values in fp32."""
    probed, names = with_magnitudes(full.model, full.facts)
    try:
        with loader.open(probed, verifier.sample) as session:
            return misfits(dict(zip(names, session.run(), strict=True)))
    except RunFailed:
        return set()


def _most_that_pass(
    wanted: list[str], full: _Full, loader: Loader, verifier: Verifier
) -> tuple[list[str], float]:
    def verify(names: list[str]) -> float:
        share = 1 if len(names) == len(wanted) else _SEARCH_SHARE
        lenient = replace(verifier, tolerance=HALF_PRECISION_TOLERANCE * share)
        return lenient.verify(in_onnxruntime(loader, full.convert(names)))

    chosen, error = _bisected(wanted, verify)
    if not chosen:
        raise BadInput(
            f"No part of the model can be in fp16 and keep its outputs within "
            f"{HALF_PRECISION_TOLERANCE:g} of their magnitude: its values are out of fp16's range, "
            "or need more digits. Leave out the option precision, or send real inputs with "
            "--inputs sample.npz."
        )
    return chosen, error


def _bisected(wanted: list[str], verify: Callable[[list[str]], float]) -> tuple[list[str], float]:
    """Runs of nodes are accepted whole, or tried again in halves."""
    accepted: list[str] = []
    error, pending = 0.0, deque([wanted] if wanted else [])
    for _ in range(_MOST_TRIALS):
        if not pending:
            break
        run = pending.popleft()
        try:
            error = verify(accepted + run)
            accepted += run
        except Rejected:
            if half := len(run) // 2:
                pending += run[:half], run[half:]
    return accepted, error


def _passed(error: float, *, smaller: bool) -> Verification:
    method = (
        f"The fp16 model ran beside the fp32 one in onnxruntime"
        f"{' at smaller sizes' if smaller else ''}, and differed by {error:.1e}, with a tolerance "
        f"of {HALF_PRECISION_TOLERANCE:g}. It is the reference from there on."
    )
    return Verification(status="passed", max_error=error, method=method)


def _summary(before: OnnxModel, after: OnnxModel, chosen: int, wanted: int) -> str:
    kept = f", and kept {wanted - chosen} more in fp32 for their range or error" * (wanted > chosen)
    old, new = (format_bytes(weight_bytes(model)) for model in (before, after))
    weights = f" Weights went from {old} to {new}." if new != old else ""
    return f"Put {counted(chosen, 'node')} in fp16{kept}.{weights}"
