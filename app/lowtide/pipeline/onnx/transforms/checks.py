"""Holds a transform's result to the model that it was made from, and tells the user how it did."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from lowtide.contract.results import Verification
from lowtide.graph.onnx.resizing import halved_sizes
from lowtide.graph.onnx.samples import resize_sample
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Bench
from lowtide.pipeline.onnx.capacity import too_large_to_measure
from lowtide.pipeline.onnx.sizing import does_not_run
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.session import RunFailed, TooLarge, Unsupported


def runnable(context: Context, subject: Subject) -> Subject:
    """The subject or, if it is too large to run, the same at the largest sizes that are not."""
    if not isinstance(subject.obstacle, TooLarge):
        return subject
    model = subject.unfrozen
    for sizes in halved_sizes(model, subject.inputs):
        facts = infer_facts(model.ir, sizes)
        if not too_large_to_measure(model, facts, context.options.threads):
            sample = subject.given_sample and resize_sample(model, subject.given_sample, sizes)
            return Subject(model, model, sizes, sample, facts, {}, None, subject.trained)
    return subject


def open_bench(context: Context, subject: Subject, sessions: ExitStack) -> Bench | RunFailed:
    """Or why the subject can't be run here."""
    try:
        return subject.obstacle or Bench(context, subject, sessions)
    except (Unsupported, TooLarge) as failure:
        return failure
    except RunFailed as failure:
        raise does_not_run(subject, failure) from None


def unchecked(what: str, obstacle: RunFailed) -> Verification:
    reason = f"{what} was not verified, as onnxruntime can't run the model before it: {obstacle}"
    return Verification(status="skipped", reason=reason)


def with_check(subject: Subject, before: Subject, check: Verification) -> Subject:
    return replace(subject, checks=(*before.checks, check))


def overall(checks: Sequence[Verification]) -> Verification:
    """Each check is against the step before it, so the errors add up at worst."""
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
