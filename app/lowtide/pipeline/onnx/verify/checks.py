"""Makes a job's verifiers, at sizes that can be run, and tells the user what they checked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from lowtide.contract.results import Verification
from lowtide.contract.wording import listing
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import random_nodes
from lowtide.graph.onnx.samples import resize_sample
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.sizes import Sizes, halved_sizes
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.passes.onnx_program import SizedModel
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.capacity import is_quick_to_check, too_large_to_measure
from lowtide.pipeline.onnx.reference import Reference, does_not_run
from lowtide.pipeline.onnx.verify.runners import Runner, in_onnxruntime, with_slices
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.failures import RunFailed, TooLarge, Unsupported
from lowtide.runtime.ort.loader import Loader

_MOST_ATTEMPTS = 3
_HALVINGS_AFTER_TOO_LARGE = 3


def loader_for(job: Job) -> Loader:
    model = job.source.graph
    assert isinstance(model, OnnxModel)
    may_draw = bool(random_nodes(model.ir))
    return Loader(job.scratch, seed=job.options.seed, threads=job.threads, may_draw=may_draw)


def verifier_for(
    reference: Reference, loader: Loader, runner: Runner | None = None
) -> Verifier | RunFailed:
    """At the subject's sizes, or at smaller ones if it is too large. Or why it can't be run here.

    By default, the reference is the subject itself in onnxruntime. If that refuses the sample,
    the input is bad.
    """
    is_own = runner is None
    runner = runner or in_onnxruntime(loader, reference.unfrozen, impatient=True)
    runner = with_slices(runner, reference.slices)
    if (obstacle := reference.obstacle) is None:
        try:
            sample = reference.sample(loader.seed)
            return Verifier.against(runner, reference.model, sample, loader.seed)
        except (Unsupported, TooLarge) as failure:
            obstacle = failure
        except RunFailed as failure:
            if is_own:
                raise does_not_run(reference, failure) from None
            obstacle = failure
    if not isinstance(obstacle, TooLarge):
        return obstacle
    return _at_smaller_sizes(reference, loader, runner) or obstacle


def is_scaled_down(verifier: Verifier, reference: Reference) -> bool:
    return any(verifier.sample[name].shape != info.shape for name, info in reference.inputs.items())


def passed(job: Job, verifier: Verifier, max_error: float, *, smaller: bool) -> Verification:
    """Of the file that is delivered."""
    if blank := verifier.blank_outputs:
        job.warn(
            f"The model gives only NaN or infinity for {listing(blank)} on the inputs tried, "
            "so agreeing there proves little. Send sample inputs that give numbers, as an .npz."
        )
    sizes = ", at smaller sizes than those asked for," * smaller
    method = (
        f"The file ran beside the reference in onnxruntime{sizes} on {verifier.coverage}, "
        f"with a tolerance of {verifier.tolerance:g}."
    )
    return Verification(status="passed", max_error=max_error, method=method)


def unchecked(what: str, obstacle: RunFailed) -> Verification:
    reason = f"{what} was not verified, as onnxruntime can't run the model before it: {obstacle}"
    return Verification(status="skipped", reason=reason)


def with_check(reference: Reference, before: Reference, check: Verification) -> Reference:
    return replace(reference, checks=(*before.checks, check))


def overall(checks: Sequence[Verification]) -> Verification:
    """Each check is against a step before it, so the errors add up at worst."""
    if len(checks) == 1:
        return checks[0]
    reasons = [check.reason for check in checks if check.reason]
    errors = [check.max_error for check in checks if check.max_error is not None]
    return Verification(
        status="skipped" if any(check.status == "skipped" for check in checks) else "passed",
        max_error=sum(errors) if errors else None,
        method=" ".join(check.method for check in checks if check.method) or None,
        reason=" ".join(reasons) or None,
    )


def worst_of(checks: Sequence[Verification]) -> Verification:
    """For checks against one reference, whose errors don't add up."""
    errors = (check.max_error for check in checks if check.max_error is not None)
    return overall(checks).model_copy(update={"max_error": max(errors, default=None)})


def _at_smaller_sizes(reference: Reference, loader: Loader, runner: Runner) -> Verifier | None:
    ladder = _runnable_sizes(reference, loader.threads)
    for sizes in islice(ladder, _MOST_ATTEMPTS):
        sample = _sample_at(reference, sizes, loader.seed)
        try:
            return Verifier.against(runner, reference.unfrozen, sample, loader.seed)
        except Unsupported:
            break
        except TooLarge:
            list(islice(ladder, _HALVINGS_AFTER_TOO_LARGE))
        except RunFailed:
            continue
    return None


def _runnable_sizes(reference: Reference, threads: int) -> Iterator[Sizes]:
    """Those that are quick to run, the largest first. Failing that, the least that can be run."""
    model, slow = reference.unfrozen, []
    unknown = len(unresolved(model.ir, infer_shapes(model.ir, reference.inputs)))
    for sizes in halved_sizes(model, reference.inputs):
        if len(unresolved(model.ir, (sized := SizedModel(model, sizes)).env)) > unknown:
            continue
        if is_quick_to_check(sized):
            yield sizes
        elif not too_large_to_measure(sized, threads):
            slow.append(sizes)
    yield from reversed(slow)


def _sample_at(reference: Reference, sizes: Sizes, seed: int) -> Feeds:
    model, given = reference.unfrozen, reference.given_sample
    sample = given and resize_sample(model, given, sizes)
    return replace(reference, model=model, inputs=sizes, given_sample=sample).sample(seed)
