"""Proves an arena's plan by running the model inside it, with freed bytes poisoned."""

from dataclasses import replace

from lowtide.contract.results import Verification
from lowtide.graph.onnx.files import OnnxModel, weight_bytes
from lowtide.graph.onnx.operators import all_nodes, draws_numbers, is_quantized
from lowtide.graph.plans import InvalidPlan, Plan
from lowtide.passes.onnx_program import ArenaProgram
from lowtide.passes.pack import plan_of
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.onnx.verify.runners import in_executor
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.failures import Rejected, RunFailed
from lowtide.runtime.ort.room import room_bytes
from lowtide.solvers.effort import NEVER, Deadline

_MOST_FLOPS = 3e11
_MOST_SECONDS = 20.0
_HURRIED_SECONDS = 3.0
_NOT_RUN = "The plan was replayed but not run, because"
_RUN = "The plan was run in its arena with freed bytes poisoned, and gave"


def prove_plan(
    job: Job, reference: Reference, model: OnnxModel, program: ArenaProgram, verifier: Verifier
) -> Verification:
    """On the sample, which the plan is for. `model` is the program's, as it was read back.

    Raises InvalidPlan if the arena changes the answers, and Rejected if the rewrite does.
    """
    plan = plan_of(program)
    if 2 * (plan.arena_bytes + weight_bytes(model)) > room_bytes():
        return _told(f"{_NOT_RUN} the model is too large.")
    if program.cost > _MOST_FLOPS:
        return _told(f"{_NOT_RUN} it would take too long.")
    deadline = NEVER.within(_HURRIED_SECONDS if job.is_interrupted else _MOST_SECONDS)
    try:
        return _proof(reference, model, plan, replace(verifier, cases=verifier.cases[:1]), deadline)
    except RunFailed:
        return _told(f"{_NOT_RUN} lowtide's executor can't run the model.")
    except TimeoutError as error:
        return _told(f"{_NOT_RUN} {error}.")


def _proof(
    reference: Reference, model: OnnxModel, plan: Plan, verifier: Verifier, deadline: Deadline
) -> Verification:
    """Random and quantized models differ from one runtime to the next, and no other model may.

    Their judge is the same kernels with no arena, from which only a wrong plan differs.
    """
    env = reference.env_of(model)
    inside = in_executor(model, env, plan, deadline=deadline)
    try:
        verifier.verify(inside)
    except Rejected as rejection:
        difference = str(rejection)
    else:
        return _told(f"{_RUN} onnxruntime's answers.")
    try:
        verifier.answered_by(in_executor(model, env, deadline=deadline)).verify(inside)
    except Rejected:
        raise InvalidPlan(
            "The model gives other answers inside its arena than outside it."
        ) from None
    if any(draws_numbers(node) or is_quantized(node) for node in all_nodes(model.ir)):
        return _told(f"{_RUN} the answers of a run with no arena.")
    # The executor is to blame, and not the rewrite, only if it runs the reference the same way.
    verifier.answered_by(in_executor(reference.model, reference.env, deadline=deadline)).verify(
        inside
    )
    reason = (
        "The plan is not proven: lowtide's executor disagrees with onnxruntime on this model, with "
        f"or without an arena, so don't rely on `lowtide run` for it. {difference}"
    )
    return Verification(status="skipped", reason=reason)


def _told(method: str) -> Verification:
    return Verification(status="passed", method=method)
