"""The option `precision`: as much of the model in fp16 as keeps its answers within tolerance.

lowtide's executor runs each trial. onnxruntime's CPU provider can't judge one, as it computes most
fp16 operators in fp32 and does not round between them.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lowtide.contract.errors import BadInput
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Verification
from lowtide.contract.wording import counted
from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.defaults import GRADIENT_SUFFIX
from lowtide.graph.onnx.files import OnnxModel, clone_model, weight_bytes
from lowtide.graph.onnx.operators import all_nodes, draws_numbers, is_quantized
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.precision.casts import in_half
from lowtide.passes.precision.ranges import RangeProbe
from lowtide.passes.precision.selection import half_nodes, plain_casts
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import Reference, sized
from lowtide.pipeline.onnx.verify.checks import (
    is_scaled_down,
    loader_for,
    unchecked,
    verifier_for,
    with_check,
)
from lowtide.pipeline.onnx.verify.runners import in_executor
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.compare import HALF_PRECISION_TOLERANCE
from lowtide.runtime.ort.failures import Rejected, RunFailed

_MOST_TRIALS = 15
_SEARCH_SHARE = 0.6
"""Of the tolerance. A search that used all of it on the sample would miss it on other inputs."""

_NO_GAIN = (
    "onnxruntime's CPU provider runs most fp16 operators in fp32, between casts, so there the "
    "model is a smaller file but gains no memory or speed. Use target=arena, or run it on a "
    "device that computes in fp16."
)
_NO_RANGES = "No run checked which values are out of fp16's range, so some may overflow."
_SAME_PEAK = (
    "fp16 does not by itself lower this model's peak: its largest tensors stay in fp32, for a "
    "sensitive operator or to keep within the tolerance."
)


@dataclass(frozen=True)
class _Full:
    """The fp32 model, ready to be converted."""

    model: OnnxModel
    env: ShapeEnv
    masters: set[str]

    def choose(self, out_of_range: set[str]) -> list[str]:
        return half_nodes(self.model.ir, self.env, out_of_range, self.masters)

    def convert(self, chosen: Sequence[str]) -> OnnxModel:
        return in_half(self.model, self.env, set(chosen), self.masters)


def in_mixed_precision(job: Job, reference: Reference) -> Reference:
    if job.options.precision == "fp32":
        return reference
    with job.stage("precision") as stage:
        full = _prepared(reference)
        if not (wanted := full.choose(set())):
            raise BadInput(
                "The model has no fp32 product, convolution or table that could be in fp16, apart "
                "from any that computes positions or feeds Sin or Cos. Leave out the option "
                "precision."
            )
        if isinstance(verifier := verifier_for(reference, loader_for(job)), RunFailed):
            chosen, check = wanted, unchecked("The conversion to fp16", verifier)
            job.warn(check.reason or "", _NO_RANGES)
        else:
            misfits, verifier = _probed(job, full, verifier)
            chosen, error = _most_that_pass(full.choose(misfits), full, verifier)
            check = _passed(error, verifier, smaller=is_scaled_down(verifier, reference))
        model = full.convert(chosen)
        mixed = sized(job, model, reference.inputs, reference.given_sample, reference.trained)
        stage.summary = _summary(reference.model, model, len(chosen), len(wanted))
        stage.leaves(mixed.model, mixed.peak_bytes)
        if job.options.target == "onnxruntime":
            job.warn(_NO_GAIN)
        elif mixed.peak_bytes >= reference.peak_bytes:
            job.warn(_SAME_PEAK)
    return with_check(replace(mixed, weights=reference.weights), reference, check)


def _prepared(reference: Reference) -> _Full:
    try:
        model = clone_model(inlined(reference.unfrozen))
    except NotConvertible as error:
        raise BadInput(
            f"The model can't be converted to fp16. {error} Export it without functions."
        ) from None
    env = infer_shapes(model.ir, reference.inputs, reference.traced)
    plain_casts(model.ir, env)
    outputs = map(name_of, model.ir.graph.outputs)
    masters = {n.removesuffix(GRADIENT_SUFFIX) for n in outputs if n.endswith(GRADIENT_SUFFIX)}
    return _Full(model, env, masters)


def _probed(job: Job, full: _Full, verifier: Verifier) -> tuple[set[str], Verifier]:
    """The values that are out of range in any case, and the cases that the executor can judge."""
    sample, *others = verifier.cases
    try:
        probe = RangeProbe(full.model)
        probe.run(sample.feeds)
    except BadInput as refusal:
        raise BadInput(
            "The model can't be converted to fp16, as lowtide's executor must run it to find each "
            f"value's range. Leave out the option precision, or mend this: {refusal}"
        ) from None
    cases = [sample]
    for case in others:
        try:
            probe.run(case.feeds)
            cases.append(case)
        except BadInput as refusal:
            job.warn(f"fp16 was neither probed nor verified on {case.label}. {refusal}")
    verifier = replace(verifier, cases=cases)
    # Random and quantized models differ from one runtime to the next.
    if any(draws_numbers(node) or is_quantized(node) for node in all_nodes(full.model.ir)):
        verifier = verifier.answered_by(in_executor(full.model))
    return probe.misfits, verifier


def _most_that_pass(wanted: list[str], full: _Full, verifier: Verifier) -> tuple[list[str], float]:
    def verify(names: list[str]) -> float:
        share = 1 if len(names) == len(wanted) else _SEARCH_SHARE
        lenient = replace(verifier, tolerance=HALF_PRECISION_TOLERANCE * share)
        return lenient.verify(in_executor(full.convert(names)))

    chosen, error = _bisected(wanted, verify)
    if not chosen:
        raise BadInput(
            f"No part of the model can be in fp16 and keep its outputs within "
            f"{HALF_PRECISION_TOLERANCE:g} of their magnitude: its values are out of fp16's range, "
            "or need more digits. Leave out the option precision, or send sample inputs as "
            "an .npz."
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


def _passed(error: float, verifier: Verifier, *, smaller: bool) -> Verification:
    method = (
        "The fp16 model ran in lowtide's executor, which rounds every value, beside the fp32 one"
        f"{' at smaller sizes' if smaller else ''} on {verifier.coverage}. It differed by "
        f"{error:.1e}, with a tolerance of {HALF_PRECISION_TOLERANCE:g}, and is the reference from "
        "there on."
    )
    return Verification(status="passed", max_error=error, method=method)


def _summary(before: OnnxModel, after: OnnxModel, chosen: int, wanted: int) -> str:
    kept = f", and kept {wanted - chosen} more in fp32 for their range or error" * (wanted > chosen)
    old, new = (format_bytes(weight_bytes(model)) for model in (before, after))
    weights = f" Weights went from {old} to {new}." if new != old else ""
    return f"Put {counted(chosen, 'node')} in fp16{kept}.{weights}"
