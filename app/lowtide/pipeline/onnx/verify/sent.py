"""Holds a model that was specialised, converted or differentiated to the model as it was sent.

Accumulating and mixed precision are each verified against the model before them, on all of its
outputs. So every chain of checks starts here.
"""

from contextlib import suppress
from dataclasses import dataclass

from onnx_ir.passes.common import RemoveUnusedNodesPass

from lowtide.contract.errors import BadInput
from lowtide.contract.results import Verification
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.defaults import with_defaults
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.value_numbers import ValueNumbers
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.onnx.verify.checks import is_scaled_down, loader_for, verifier_for, with_check
from lowtide.pipeline.onnx.verify.regions import verify_regions
from lowtide.pipeline.onnx.verify.runners import Runner, in_executor, in_onnxruntime
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.failures import Rejected, RunFailed
from lowtide.runtime.ort.loader import Loader
from lowtide.solvers.effort import NEVER

_EXECUTOR_SECONDS = 20.0


@dataclass(frozen=True)
class Sent:
    model: OnnxModel
    sized: Reference
    """What the size stage made of it, which gives the inputs to try."""

    def admitted(self, job: Job) -> Reference:
        """The first subject, with its constant inputs and its new opset verified."""
        reference = self.sized
        if not reference.constants and opset_of(reference.model) == opset_of(self.model):
            return reference
        what = "The specialised model" if reference.constants else "The converted model"
        return with_check(reference, reference, self._check(job, reference, what))

    def with_forward_checked(self, job: Job, joint: Reference) -> Reference:
        if joint.forward is None:
            return joint
        return with_check(joint, joint.forward, self._check(job, joint, "The forward pass"))

    def _check(self, job: Job, reference: Reference, what: str) -> Verification:
        loader, model = loader_for(job), self._forward_part(reference)
        try:
            check = (
                self._by_numbers(model, what)
                or self._in_onnxruntime(loader, model, what)
                or self._in_executor(loader, model, what)
                or self._in_regions(loader, model, what)
            )
        except Rejected as rejection:
            raise BadInput(
                f"{what}, at opset {opset_of(model)}, does not give the answers of the model that "
                f"was sent. {rejection} Export the model at that opset."
            ) from None
        job.warn(*filter(None, [check.reason]))
        return check

    def _forward_part(self, reference: Reference) -> OnnxModel:
        """A backward pass may be too large to run where the forward pass is not."""
        model = clone_model(with_defaults(reference.unfrozen, reference.trained))
        taken = {value.name for value in self.model.ir.graph.inputs}
        for value in [each for each in model.ir.graph.inputs if each.name not in taken]:
            model.ir.graph.inputs.remove(value)  # It was a weight, and is one again.
        outputs = model.ir.graph.outputs
        while len(outputs) > len(self.model.ir.graph.outputs):
            outputs.pop()
        if reference.forward:
            RemoveUnusedNodesPass()(model.ir)
        return model

    def _by_numbers(self, model: OnnxModel, what: str) -> Verification | None:
        """Nothing needs to be run where no node has changed."""
        numbers = ValueNumbers()
        fixed = {name: numbers.of_array(array) for name, array in self.sized.constants.items()}
        before, after = (self.sized.rewritten(each).flat.model for each in (self.model, model))
        if numbers.visit(before.ir, fixed) != numbers.visit(after.ir):
            return None
        method = f"{what} is the model that was sent, node for node."
        return Verification(status="passed", method=method)

    def _in_onnxruntime(self, loader: Loader, model: OnnxModel, what: str) -> Verification | None:
        runner = self._fed(in_onnxruntime(loader, self.model, impatient=True))
        if isinstance(verifier := verifier_for(self.sized, loader, runner), RunFailed):
            return None
        return self._passed(verifier, loader, model, what, "in onnxruntime")

    def _in_executor(self, loader: Loader, model: OnnxModel, what: str) -> Verification | None:
        """For an opset that onnxruntime lacks. The executor is no authority: it only confirms."""
        if self.sized.obstacle:
            return None
        runner = self._fed(in_executor(self.model, deadline=NEVER.within(_EXECUTOR_SECONDS)))
        with suppress(TimeoutError, Rejected):
            if isinstance(verifier := verifier_for(self.sized, loader, runner), Verifier):
                return self._passed(verifier, loader, model, what, "in lowtide's executor")
        return None

    def _in_regions(self, loader: Loader, model: OnnxModel, what: str) -> Verification:
        specialised = with_defaults(self.sized.unfrozen, self.sized.trained)
        before = specialised if self.sized.constants else self.model
        check = verify_regions(loader, before, model, self.sized.env_of, what=what)
        reason = f"{what} was not verified, as the model that was sent can't be run here."
        return check or Verification(status="skipped", reason=reason)

    def _passed(
        self, verifier: Verifier, loader: Loader, model: OnnxModel, what: str, where: str
    ) -> Verification:
        error = verifier.verify(in_onnxruntime(loader, model))
        smaller = " at smaller sizes" * is_scaled_down(verifier, self.sized)
        method = (
            f"{what} gave the answers that the model as it was sent gives {where}{smaller}, on "
            f"{verifier.coverage}."
        )
        return Verification(status="passed", max_error=error, method=method)

    def _fed(self, runner: Runner) -> Runner:
        return lambda inputs: runner(feeds | self.sized.constants for feeds in inputs)
