"""What a job can truly say about going lower: other options with their figures, and real bounds."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from lowtide.contract.changes import OptionValues
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Alternative
from lowtide.contract.wording import counted, listing
from lowtide.graph.costs import Node
from lowtide.graph.lifetimes import floor
from lowtide.graph.onnx.sizes import freeze, is_dynamic
from lowtide.graph.onnx.structure import bodies
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.pipeline.autotune import ladder, screen
from lowtide.pipeline.candidate import Candidate, PassFailed
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.delivery import Delivery
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.search import Search
from lowtide.pipeline.solve import Solution
from lowtide.report.advice import budget_above
from lowtide.runtime.ort.failures import RunFailed
from lowtide.solvers.effort import Deadline
from lowtide.targets.base import Goal, Metrics

_WORTHWHILE = 0.85
"""Of the result's memory. The cheapest way below that is offered."""
_NEXT_OFFER = 0.6
"""Of the last offer's."""
_MOST_OFFERS = 2
_TIMING_MARGIN = 0.1
"""For an offer that is slower than modelled, so that timing won't veto the job that takes it up."""

_LEAST_ADVISED_BYTES = 4 << 20
_MOST_ESTIMATES = 5
_MOST_OWN_SECONDS = 16.0
_MOST_RUNS = 10
"""Advice is not worth making a job longer than those seconds and this many runs of the model."""

_LITTLE_GAIN = 3.0
_NEAR_BOUND = 0.8
_SLIGHT_BYTES = 32 << 10
"""Less than onnxruntime takes to run a model with no nodes."""

_NO_REMEDY = "That is the floor of this result, as the loops that were tried split it no further."


class _Untimed(Search[OnnxProgram]):
    def overhead(self, candidate: Candidate[OnnxProgram]) -> float:
        return self.latency(candidate).overhead


def alternatives(search: Search[OnnxProgram], delivery: Delivery) -> list[Alternative]:
    """By the estimates that a job with those options would decide on."""
    job, memory_bytes = search.job, delivery.metrics.memory_bytes
    if search.goal.fits(delivery.metrics) or memory_bytes < _LEAST_ADVISED_BYTES:
        return []
    run_seconds = delivery.measured.before.latency_seconds if delivery.measured else 0
    deadline = job.deadline(_MOST_OWN_SECONDS + _MOST_RUNS * run_seconds)
    found: list[Alternative] = []
    with job.stage("advise") as stage, suppress(RunFailed, PassFailed):
        searching = (job.stages.get(name) for name in ("simplify", "chunk", "estimate"))
        if deadline.seconds_left > sum(each.seconds for each in searching if each) / 2:
            found += _if_frozen(search, memory_bytes)
        found += _with_more_overhead(search, memory_bytes, deadline)
        stage.summary = f"Found {counted(len(found), 'way')} to go lower with other options."
    return sorted(found, key=lambda each: -each.memory_bytes)


def explain_limits(
    job: Job, reference: Reference, solution: Solution[OnnxProgram, Delivery], goal: Goal
) -> None:
    """Says what stands in the way, if the model gained little or missed its budget."""
    program, delivery = solution.program, solution.confirmed
    memory_bytes, measured = delivery.metrics.memory_bytes, delivery.measured
    if job.is_interrupted or goal.fits(delivery.metrics):
        return
    is_measured = measured is not None and job.options.target == "onnxruntime"
    bound: str | None
    if is_measured and program.peak_bytes < _SLIGHT_BYTES:
        bound = (
            "The floor is what onnxruntime itself takes for a run: the model's tensors need only "
            f"{format_bytes(program.peak_bytes)}."
        )
    else:
        bound = _output_bound(reference, goal.budget_bytes or _NEAR_BOUND * memory_bytes)
    step_bytes, node = floor(program.graph, in_place="in_place" in solution.strategy.applied)
    step_bytes = min(step_bytes, program.peak_bytes)  # A loop may write in place inside.
    remedy = node and _remedy(job, reference, node)
    step = node and f"As planned, {node.name} ({node.op}) needs {format_bytes(step_bytes)} at once."
    if goal.budget_bytes is not None:
        missed = f"The budget of {format_bytes(int(goal.budget_bytes))} was not met."
        if bound or step_bytes > goal.budget_bytes:
            job.warn(f"{missed} {bound or f'{step} {remedy or _NO_REMEDY}'}")
        else:
            held = f"{'onnxruntime holds' if is_measured else 'The plan takes'} "
            job.warn(
                f"{missed} {held}{format_bytes(int(memory_bytes))}, for a planned peak of "
                f"{format_bytes(program.peak_bytes)}, and no candidate did better."
            )
    elif solution.baseline_bytes < _LITTLE_GAIN * memory_bytes:
        if delivery.estimated_process_bytes is not None:
            return  # The summary says what stands in the way: the weights.
        if bound:
            job.warn(f"Little more can be gained. {bound}")
        elif remedy:
            job.warn(f"{step} {remedy}")


def _if_frozen(search: Search[OnnxProgram], memory_bytes: float) -> Iterator[Alternative]:
    sized, options = search.start.sized, search.job.options
    if options.freeze_shapes or options.ranges or not is_dynamic(sized.model):
        return
    start = search.start.rewritten(freeze(sized.model, sized.inputs))
    frozen = _Untimed(search.job.aside(), search.target, search.goal, start)
    if (estimate := frozen.estimate(frozen.best())).memory_bytes <= _WORTHWHILE * memory_bytes:
        yield _alternative({"freeze_shapes": True}, estimate)


def _with_more_overhead(
    search: Search[OnnxProgram], memory_bytes: float, deadline: Deadline
) -> Iterator[Alternative]:
    """Walks down the ladder. With a missed budget, the only thing of interest is to meet it."""
    (proposals, variants), goal = search.forecasts, search.goal
    budget_bytes = search.target.aim(goal).budget_bytes
    most_bytes, estimated, offered = budget_bytes or _WORTHWHILE * memory_bytes, 0, 0
    for rung in ladder(proposals, search.target):
        if screen(rung, search.target).memory_bytes > most_bytes:
            continue
        if offered == _MOST_OFFERS or estimated == _MOST_ESTIMATES or deadline.has_passed:
            return
        estimated += 1
        quick = (it for it in variants(rung) if not goal.slows_small_inputs(search.latency(it)))
        best = min(quick, key=lambda each: search.estimate(each).memory_bytes, default=None)
        if best is None or (estimate := search.estimate(best)).memory_bytes > most_bytes:
            continue
        if (timed := search.target.overhead(best.program, estimate.overhead)) > estimate.overhead:
            estimate = replace(estimate, overhead=(1 + timed) * (1 + _TIMING_MARGIN) - 1)
        if options := _options_for(search, estimate):
            yield _alternative(options, estimate)
            most_bytes = 0 if budget_bytes else _NEXT_OFFER * estimate.memory_bytes
            offered += 1


def _alternative(options: OptionValues, estimate: Metrics) -> Alternative:
    memory_bytes = int(estimate.memory_bytes)
    return Alternative(options=options, memory_bytes=memory_bytes, overhead=estimate.overhead)


def _options_for(search: Search[OnnxProgram], estimate: Metrics) -> OptionValues:
    """The least limit, in steps of 5%, that admits it."""
    goal, needed = search.goal, estimate.overhead
    percent = 5 * max(math.floor(20 * needed), 0)
    while search.target.aim(Goal(None, percent / 100)).max_overhead < needed:
        percent += 5
    if percent / 100 > goal.max_overhead:
        return {"max_overhead": f"{percent}%"}
    if goal.budget_bytes is None:
        share = search.target.aim(Goal(1, 0)).budget_bytes or 1
        return {"budget": budget_above(estimate.memory_bytes / share)}
    return {}


def _output_bound(reference: Reference, least_bytes: float) -> str | None:
    """It is worth stating if the outputs alone take more than `least_bytes`."""
    made = (v for v in reference.model.ir.graph.outputs if v.producer() and v in reference.env)
    outputs = {str(value.name): reference.env[value].nbytes for value in made}
    if (size_bytes := sum(outputs.values())) <= least_bytes:
        return None
    names = listing(sorted(outputs, key=outputs.__getitem__, reverse=True))
    return (
        f"The floor is the model's output, {names}, at {format_bytes(size_bytes)}: it must exist "
        "whole. To go lower, return only the part that you read, with the option slices."
    )


def _remedy(job: Job, reference: Reference, node: Node) -> str | None:
    """Chunking splits no loop or branch that the reference came with."""
    if any(each.name == node.name and bodies(each) for each in reference.model.ir.graph):
        if job.options.accumulate > 1:
            return "That is one micro-batch. A higher accumulate makes those smaller."
        return "No pass splits what runs inside it. To go lower, use smaller inputs."
    return "Enabling chunk may split it." if "chunk" in job.options.disabled else None
