"""An ONNX model's way through a job."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from lowtide.contract.options import alignment_bytes
from lowtide.contract.results import Measured
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.arena.storage import storage_of
from lowtide.graph.onnx.costs import scratch_bytes
from lowtide.graph.onnx.defaults import with_defaults
from lowtide.graph.onnx.files import InvalidModel, OnnxModel, weight_bytes
from lowtide.graph.onnx.fingerprint import model_hash
from lowtide.graph.onnx.structure import module_paths
from lowtide.graph.plans import Plan
from lowtide.passes.onnx_program import ArenaProgram, OnnxProgram, SizedModel
from lowtide.passes.pack import pack
from lowtide.pipeline.artifacts import Outcome
from lowtide.pipeline.graphs import goal_of
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.advice import alternatives, explain_limits
from lowtide.pipeline.onnx.baseline import (
    Baseline,
    free_alternatives,
    run_reference,
    without_measuring,
)
from lowtide.pipeline.onnx.delivery import (
    FAILED_AS_WRITTEN,
    Delivery,
    deliver,
)
from lowtide.pipeline.onnx.reference import Reference, describe_reference, size_model
from lowtide.pipeline.onnx.slice_advice import suggested_slice
from lowtide.pipeline.onnx.transforms.accumulate import accumulated
from lowtide.pipeline.onnx.transforms.gradient import differentiated
from lowtide.pipeline.onnx.transforms.precision import in_mixed_precision
from lowtide.pipeline.onnx.transforms.slices import sliced
from lowtide.pipeline.onnx.transforms.split import reference_cuts, write_stages
from lowtide.pipeline.onnx.verify.checks import overall, worst_of
from lowtide.pipeline.onnx.verify.sent import Sent
from lowtide.pipeline.onnx.workload import workload_for
from lowtide.pipeline.search import Search
from lowtide.pipeline.solve import Solution, solve
from lowtide.runtime.ort.failures import TooLarge
from lowtide.runtime.ort.profiler import Profiler
from lowtide.solvers.effort import Effort
from lowtide.targets.arena import Arena
from lowtide.targets.base import Goal, Target
from lowtide.targets.onnxruntime.activations import OnnxRuntime, Unmeasured
from lowtide.targets.onnxruntime.latency import LatencyModel
from lowtide.targets.onnxruntime.process import UnmeasuredProcess, WholeProcess

_LOOPS = ("Scan", "Loop")
_STAYS_DYNAMIC = "Freezing the shapes made the model worse, so they stay dynamic."
_SLICES_LATE = (
    "Computing only the slices made the model worse or changed its answers, so it computes the "
    "whole outputs and slices them at the end."
)


def optimize_model(job: Job, model: OnnxModel) -> Outcome:
    reference = _transformed(job, model)
    describe_reference(job, reference)
    cuts = reference_cuts(job, reference)
    baseline = run_reference(job, reference, workload_for(reference, job.options))
    try:
        solution, goal = _solved(job, baseline)
    except TooLarge as failure:
        baseline = without_measuring(baseline, failure)
        solution, goal = _solved(job, baseline)
    delivery, before, after = solution.confirmed, _program(job, reference.whole), solution.program
    split, chain = write_stages(job, baseline, delivery.model, cuts)
    job.warn(*delivery.warnings)
    explain_limits(job, reference, solution, goal)
    if isinstance(after, ArenaProgram) and (after.in_place or _has_loops(after.graph)):
        # The bounds know nothing of writing in place, or of sharing with bodies.
        solution = replace(solution, program=replace(after, lower_bound=None, frontier=()))
    return Outcome(
        before,
        solution,
        goal,
        overall([*reference.checks, worst_of([delivery.verification, *chain])]),
        measured=_with_free_alternatives(job, baseline, delivery.measured),
        weight_bytes=weight_bytes(with_defaults(delivery.model, reference.trained)),
        estimated_process_bytes=delivery.estimated_process_bytes,
        weights=reference.weights,
        recomputed_edges=after.recomputed_edges,
        split=split,
        suggested_slice=None if goal.fits(delivery.metrics) else suggested_slice(reference, after),
        opened_reference=_with_loops_opened(job, before),
        opened_plan=_with_loops_opened(job, after),
        modules=module_paths(model.ir),
    )


def lower_model(job: Job, model: OnnxModel) -> tuple[CostGraph, int]:
    """The model as sizes alone, and the bytes that its weights take."""
    return size_model(job, model).graph, weight_bytes(model)


def _transformed(job: Job, model: OnnxModel) -> Reference:
    """Each transform that is asked for makes a new reference, and is verified."""
    sent = Sent(model, size_model(job, model))
    joint = sent.with_forward_checked(job, differentiated(job, sent.admitted(job)))
    return sliced(job, in_mixed_precision(job, accumulated(job, joint)))


def _solved(job: Job, baseline: Baseline) -> tuple[Solution[OnnxProgram, Delivery], Goal]:
    """If no frozen model will do, the search starts again from the dynamic one.

    A model that is verified at smaller sizes is searched as it came, and frozen when it is written.
    """
    reference = baseline.reference
    starts = reference.starts(may_freeze=not baseline.is_scaled_down)
    with closing(Profiler(baseline.loader)) as profiler:
        target = _target(job, baseline, profiler)
        goal = goal_of(job, target)

        def confirm(program: OnnxProgram) -> Delivery:
            profiler.close()
            return deliver(job, baseline, target, program)

        for start in starts:
            if start is not starts[0]:
                job.warn(_STAYS_DYNAMIC if start is reference.thawed else _SLICES_LATE)
            search = Search(
                job, target, goal, _program(job, start), may_fail=start is not starts[-1]
            )
            advise = partial(alternatives, search)
            if solution := solve(
                search, confirm, partial(_structure, job, baseline, start), advise
            ):
                return solution, goal
    raise InvalidModel(f"{FAILED_AS_WRITTEN} This is a fault in lowtide: please report it.")


def _target(job: Job, baseline: Baseline, profiler: Profiler) -> Target[Any]:
    reference, enabled = baseline.reference, job.compiled.applied
    if baseline.footprint is None:
        job.warn(
            f"The model was not run as it is, so all figures are planned ones. {baseline.obstacle}"
        )
    if isinstance(program := _program(job, reference.whole), ArenaProgram):
        return Arena(program, in_place="in_place" in enabled, packs="pack" in enabled)
    is_about_process = job.options.memory == "process"
    if baseline.footprint is None or baseline.verifier is None:
        return (UnmeasuredProcess if is_about_process else Unmeasured)(program)
    latency = LatencyModel(reference.dynamic, baseline.verifier.sample, profiler, job.threads)
    kind = WholeProcess if is_about_process else OnnxRuntime
    return kind(reference.dynamic, baseline.footprint, profiler, latency, baseline.workload)


def _program(job: Job, sized: SizedModel) -> OnnxProgram:
    kind = ArenaProgram if job.options.target == "arena" else OnnxProgram
    alignment = alignment_bytes(job.options, "onnx")
    return kind(sized=sized, alignment=alignment, is_portable=job.options.portable)


def _structure(job: Job, baseline: Baseline, start: SizedModel) -> object:
    """All that a search depends on besides the options."""
    reference = baseline.reference
    unfrozen = model_hash(reference.unfrozen.ir, {}) if reference.is_frozen else None
    return model_hash(start.model.ir, start.env), unfrozen, baseline.footprint is None, job.threads


def _with_free_alternatives(
    job: Job, baseline: Baseline, measured: Measured | None
) -> Measured | None:
    if measured is None or job.options.memory != "process":
        return measured
    with job.stage("compare") as stage:
        found = list(free_alternatives(job, baseline))
        stage.summary = f"Measured {counted(len(found), 'free alternative')}."
    return measured.model_copy(update={"free_alternatives": found})


def _has_loops(graph: CostGraph) -> bool:
    return any(node.op in _LOOPS for node in graph.nodes)


def _with_loops_opened(job: Job, program: OnnxProgram) -> Plan | None:
    """For the report: a plan that follows one trip of each loop, in place of one large buffer."""
    if isinstance(program, ArenaProgram) or not _has_loops(program.graph):
        return None
    try:
        storage = storage_of(
            program.model, program.sized.env, in_place=False, scratch=scratch_bytes
        )
        briefly = Effort(iterations=1)
        packed = pack(
            storage.buffers, alignment=program.alignment, budget_bytes=None, effort=briefly
        )
    except Exception:  # A picture's detail is not worth a finished job.
        if job.strict:
            raise
        return None
    return Plan(listed(program.graph), storage.buffers, packed.offsets, storage.layout)
