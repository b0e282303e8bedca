"""Proves an arena's plan by running the model inside it, with freed bytes poisoned."""

import math
from typing import Any

from lowtide.contract.errors import BadInput
from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.files import OnnxModel, weight_bytes
from lowtide.graph.plans import InvalidPlan, Plan
from lowtide.pipeline.onnx.bench import Bench
from lowtide.runtime.executor import Executor, unplanned
from lowtide.runtime.ort.room import room_bytes
from lowtide.solvers.deadline import NEVER

_MOST_FLOPS = 3e11
_MOST_SECONDS = 20.0
_HURRIED_SECONDS = 3.0
_NOT_RUN = "The plan was replayed but not run, because"
_RUN = "The plan was run in its arena with freed bytes poisoned, and gave"


def prove_plan(model: OnnxModel, facts: Facts, graph: CostGraph, plan: Plan, bench: Bench) -> str:
    """A sentence on what was done, or InvalidPlan.

    Random and quantized models differ from one runtime to the next. So where onnxruntime
    disagrees, the judge is the same kernels with no arena, from which only a wrong plan differs.
    """
    if 2 * (plan.arena_bytes + weight_bytes(model)) > room_bytes():
        return f"{_NOT_RUN} the model is too large."
    if math.fsum(node.cost for node in graph.nodes) > _MOST_FLOPS:
        return f"{_NOT_RUN} it would take too long."
    case = bench.sample_case
    deadline = NEVER.within(_HURRIED_SECONDS if bench.is_hurried else _MOST_SECONDS)

    def answer(followed: Plan) -> list[Any] | None:
        try:
            outputs = Executor(model, followed, facts, check=True, deadline=deadline).run(
                case.feeds
            )
        except BadInput:
            return None
        return [outputs[value.name or ""] for value in model.ir.graph.outputs]

    try:
        inside = answer(plan)
        if bench.error(case.expected, inside) <= bench.tolerance:
            return f"{_RUN} onnxruntime's answers."
        if (outside := answer(unplanned(model))) is None:
            return f"{_NOT_RUN} lowtide's executor can't run the model."
    except TimeoutError as error:
        return f"{_NOT_RUN} {error}."
    if bench.error(outside, inside) > bench.tolerance:
        raise InvalidPlan("The model gives other answers inside its arena than outside it.")
    return f"{_RUN} the answers of a run with no arena."
