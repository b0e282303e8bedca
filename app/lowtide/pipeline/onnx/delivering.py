"""The save stage: writes model.onnx, and verifies those very bytes before they are delivered."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowtide.contract.results import Verification
from lowtide.graph.onnx.defaults import with_defaults, without_defaults
from lowtide.graph.onnx.files import InvalidModel, OnnxModel, load_model, save_model
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.for_arena.proving import prove_plan
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.unmeasured.regions import verify_regions
from lowtide.pipeline.onnx.verify import Rejected, Runner, Verifier, in_onnxruntime
from lowtide.pipeline.onnx.verifying import is_scaled_down, overall, passed, worst_of

_RETREATS = (("simplify",), ("fuse", "order", "recompute"), ("chunk", "release"))
"""The passes that are given up in turn, those that save the least first."""

_FAILED = "The model as it was written failed verification."


@dataclass(frozen=True)
class _Written:
    """A file, and what reading it back gives."""

    file: Path
    model: OnnxModel
    """As the search knew it: without the defaults that were restored."""
    defaults: Feeds


def deliver(
    context: Context, subject: Subject, baseline: Baseline, search: Callable[[], Choice]
) -> tuple[Choice, Verification]:
    """What `search` finds. While that fails, it runs again with fewer passes, or none."""
    while True:
        before, choice = context.snapshot(), search()
        try:
            return choice, _saved(context, subject, baseline, choice)
        except Rejected as rejection:
            if context.recalled:
                raise
            used = set(context.passes.strategy().applied)
            if (dropped := next((each for each in _RETREATS if used & {*each}), None)) is None:
                return choice, _unrepeatable(context, subject, baseline, rejection)
            context.rewind(before)
            context.disturbed = True
            context.warn(rejection.warning)
            for name in dropped:
                context.passes.disable(name, _FAILED)


def _saved(context: Context, subject: Subject, baseline: Baseline, choice: Choice) -> Verification:
    with context.stage("save") as stage:
        file = save_model(saved := with_defaults(choice.model, subject.trained), context.output)
        written = _Written(file, *without_defaults(load_model(file), subject.trained))
        if changed := _overrides(without_defaults(saved, subject.trained)[1], written.defaults):
            raise Rejected(f"It has another default for {min(changed)}.")
        if baseline.verifier:
            verification = _whole(context, subject, baseline, baseline.verifier, choice, written)
        else:
            verification = _in_regions(context, subject, baseline, choice, written.model)
        stage.leaves(saved, None)
        unchanged = " with its nodes unchanged" * (choice.model is subject.model)
        stage.summary = f"Wrote the model{unchanged}. {verification.method or ''}".rstrip()
    return verification


def _whole(
    context: Context,
    subject: Subject,
    baseline: Baseline,
    verifier: Verifier,
    choice: Choice,
    written: _Written,
) -> Verification:
    is_smaller = is_scaled_down(verifier, subject)
    model = _thawed(written.file, subject) if is_smaller and subject.is_frozen else written.file
    runner = _leaving_out(written.defaults, in_onnxruntime(baseline.loader, model))
    checks = [passed(context, verifier, verifier.verify(runner), smaller=is_smaller)]
    if choice.checked:
        checks.append(choice.checked.verification)
    elif context.options.target == "arena" and not is_smaller:
        checks.append(prove_plan(context, subject, written.model, choice, verifier))
    return worst_of(checks)


def _in_regions(
    context: Context, subject: Subject, baseline: Baseline, choice: Choice, written: OnnxModel
) -> Verification:
    """The search has verified the loops, which may be too large to run as they are written."""

    def link(what: str, before: OnnxModel, after: OnnxModel) -> Verification | None:
        return verify_regions(baseline.loader, before, after, subject.env_of, what=what)

    if checked := choice.checked:
        links = [
            link("Before chunking, the model", subject.model, checked.source),
            checked.verification,
            link("After chunking, the file", checked.model, written),
        ]
    else:
        links = [link("The file", subject.model, written)]
    if not (checks := list(filter(None, links))):
        return baseline.unverified()
    context.warn(*filter(None, (check.reason for check in checks)))
    return overall([Verification(status="passed", method="The whole model was not run."), *checks])


def _thawed(file: Path, subject: Subject) -> OnnxModel:
    """Only its declared shapes keep a frozen model that was never measured from smaller sizes."""
    written = load_model(file)
    own, dynamic = written.ir.graph, subject.unfrozen.ir.graph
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


def _unrepeatable(
    context: Context, subject: Subject, baseline: Baseline, rejection: Rejected
) -> Verification:
    """For a file that fails with no pass applied. Only a reference that varies may be delivered."""
    if baseline.verifier:
        try:
            baseline.verifier.verify(in_onnxruntime(baseline.loader, subject.unfrozen))
        except Rejected:
            reason = f"The model does not give the same answers twice, so it was kept. {rejection}"
            context.warn(reason)
            return Verification(status="skipped", reason=reason)
    raise InvalidModel(f"{_FAILED} {rejection} This is a fault in lowtide: please report it.")
