"""The option `accumulate`: the joint graph is made again, with a loop over micro-batches."""

from dataclasses import replace

from lowtide.contract.errors import BadInput
from lowtide.contract.results import Verification
from lowtide.graph.onnx.files import OnnxModel
from lowtide.passes.accumulate.backward import MicroBatches
from lowtide.passes.accumulate.draws import without_draws
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.onnx.transforms.gradient import joint_reference
from lowtide.pipeline.onnx.verify.checks import (
    is_scaled_down,
    loader_for,
    unchecked,
    verifier_for,
    with_check,
)
from lowtide.pipeline.onnx.verify.runners import in_onnxruntime
from lowtide.runtime.ort.failures import Rejected, RunFailed

_MOST_ROUNDING = 1e-2
"""The whole batch's own sums are no exact oracle: they round more, the more terms they have."""

_SAME_PEAK = (
    "Accumulating does not lower this model's peak: its gradients, their running sums and its "
    "outputs outweigh the activations of the batch."
)


def accumulated(job: Job, whole: Reference) -> Reference:
    if job.options.accumulate == 1:
        return whole
    assert whole.forward is not None
    assert whole.weights is not None
    with job.stage("accumulate") as stage:
        backward = MicroBatches(job.options.accumulate)
        reference = joint_reference(job, whole.forward, whole.weights, backward)
        check = _checked(job, whole, reference.unfrozen)
        job.warn(*filter(None, [check.reason]))
        stage.summary = backward.summary
        stage.leaves(reference.model, reference.peak_bytes)
        if reference.peak_bytes >= whole.peak_bytes:
            job.warn(_SAME_PEAK)
    return with_check(reference, whole, check)


def _checked(job: Job, whole: Reference, looped: OnnxModel) -> Verification:
    loader, calm = loader_for(job), without_draws(whole.unfrozen)
    verifier = verifier_for(whole, loader, in_onnxruntime(loader, calm, impatient=True))
    if isinstance(verifier, RunFailed):
        return unchecked("Accumulating", verifier)
    notes = " at smaller sizes" * is_scaled_down(verifier, whole)
    notes += ", with random draws switched off" * (calm is not whole.unfrozen)
    usual, lenient = verifier.tolerance, replace(verifier, tolerance=_MOST_ROUNDING)
    try:
        error = lenient.verify(in_onnxruntime(loader, without_draws(looped)))
    except Rejected as rejection:
        raise BadInput(
            f"The micro-batches don't give the whole batch's results. {rejection} The model "
            "may mix its examples: leave out the option accumulate."
        ) from None
    if error > usual:
        job.warn(
            f"The micro-batches differ from the whole batch by {error:.1e} of an output's "
            f"magnitude, where {usual:g} is usual. Long sums round otherwise when they are split."
        )
    method = (
        f"The micro-batches ran beside the whole batch in onnxruntime{notes}, and differed by "
        f"{error:.1e}, with a tolerance of {_MOST_ROUNDING if error > usual else usual:g}."
    )
    return Verification(status="passed", max_error=error, method=method)
