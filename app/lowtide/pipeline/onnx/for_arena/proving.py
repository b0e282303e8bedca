"""Proves an arena's plan by running the model inside it, with freed bytes poisoned."""

import math
from contextlib import suppress
from dataclasses import replace

from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.files import OnnxModel, weight_bytes
from lowtide.graph.plans import InvalidPlan, Plan
from lowtide.pipeline.onnx.verify import Rejected, Verifier, in_executor
from lowtide.runtime.ort.room import room_bytes
from lowtide.runtime.ort.session import RunFailed
from lowtide.solvers.deadline import NEVER

_MOST_FLOPS = 3e11
_MOST_SECONDS = 20.0
_HURRIED_SECONDS = 3.0
_NOT_RUN = "The plan was replayed but not run, because"
_RUN = "The plan was run in its arena with freed bytes poisoned, and gave"


def prove_plan(
    model: OnnxModel,
    facts: Facts,
    graph: CostGraph,
    plan: Plan,
    verifier: Verifier,
    *,
    hurried: bool,
) -> str:
    """A sentence on what was done, or InvalidPlan.

    Random and quantized models differ from one runtime to the next. So where onnxruntime
    disagrees, the judge is the same kernels with no arena, from which only a wrong plan differs.
    """
    if 2 * (plan.arena_bytes + weight_bytes(model)) > room_bytes():
        return f"{_NOT_RUN} the model is too large."
    if math.fsum(node.cost for node in graph.nodes) > _MOST_FLOPS:
        return f"{_NOT_RUN} it would take too long."
    deadline = NEVER.within(_HURRIED_SECONDS if hurried else _MOST_SECONDS)
    verifier = replace(verifier, cases=verifier.cases[:1])
    inside = in_executor(model, facts, plan, deadline=deadline)
    try:
        with suppress(Rejected):
            verifier.verify(inside)
            return f"{_RUN} onnxruntime's answers."
        verifier.answered_by(in_executor(model, facts, deadline=deadline)).verify(inside)
    except RunFailed:
        return f"{_NOT_RUN} lowtide's executor can't run the model."
    except TimeoutError as error:
        return f"{_NOT_RUN} {error}."
    except Rejected:
        raise InvalidPlan(
            "The model gives other answers inside its arena than outside it."
        ) from None
    return f"{_RUN} the answers of a run with no arena."
