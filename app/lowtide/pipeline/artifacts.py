"""The last stage: a job's plan, result and report."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from lowtide.contract.options import Options
from lowtide.contract.results import (
    DryRun,
    Measured,
    MeasuredPoint,
    Planned,
    PlannedMemory,
    RecomputedEdge,
    Result,
    Reuse,
    Strategy,
    SuggestedSlice,
    Takeover,
    TrainedWeights,
    Verification,
)
from lowtide.contract.split import Split
from lowtide.files.folder import REPORT
from lowtide.graph.buffers import pieces_of
from lowtide.graph.plans import Plan, write_plan
from lowtide.passes.pack import plan_of
from lowtide.passes.program import GraphProgram, Program
from lowtide.pipeline.job import Job
from lowtide.pipeline.peaks import peak_of, weight_warnings
from lowtide.pipeline.solve import Solution
from lowtide.pipeline.stages import dump, stages_of
from lowtide.report.advice import advice_for
from lowtide.report.material import Material, Run
from lowtide.report.page import render_page
from lowtide.solvers.buffer_reuse import Reuses, find_reuses
from lowtide.targets.base import Goal

_INTERRUPTED = "The search was interrupted. This is the best that it had found; more time may gain."
_MOST_SHOWN = 10


@dataclass(frozen=True)
class Outcome:
    """What a job on any kind of input ends with."""

    reference: Program
    solution: Solution[Any, Any]
    goal: Goal
    verification: Verification
    _: KW_ONLY
    measured: Measured | None = None
    weight_bytes: int = 0
    estimated_process_bytes: int | None = None
    weights: TrainedWeights | None = None
    recomputed_edges: Sequence[RecomputedEdge] = ()
    split: Split | None = None
    suggested_slice: SuggestedSlice | None = None
    opened_reference: Plan | None = None
    opened_plan: Plan | None = None
    """The same runs with steps inside their loops, if the plans have loops and no such steps."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """For a node of the reference, the path of its module, where the exporter recorded one."""


def write_outcome(job: Job, outcome: Outcome, graph: Path) -> Result:
    job.ahead = "the report"
    with job.stage("write") as stage:
        before, after = _run(outcome.reference), _run(outcome.solution.program)
        found = reuses_in(after.plan)
        names = ("heir", "previous", "offset", "size")  # As plan.json has them.
        columns = {name: column.tolist() for name, column in zip(names, found, strict=True)}
        write_plan(after.plan, job.output, reuse=columns)
        stage.summary = "Wrote the plan."
        dump(job.stages.values(), job.output)
    result = _result(job, outcome, before, after, reuse_of(after.plan, found))
    material = Material(
        file_name=graph.name,
        result=result,
        options=job.options,
        before=Run(outcome.opened_reference or before.plan, before.graph),
        after=Run(outcome.opened_plan or after.plan, after.graph),
        written=after if outcome.opened_plan else None,
        modules=outcome.modules,
        has_sample=job.inputs is not None,
    )
    result = result.model_copy(update={"advice": advice_for(material)})
    page = render_page(replace(material, result=result))
    (job.output / REPORT).write_text(page, encoding="utf-8")
    return result


def dry_run_of(job: Job) -> DryRun:
    return DryRun(
        dry_run=True,
        kind=job.source.kind,
        graph_hash=job.source.content_hash,
        strategy=job.compiled,
        warnings=[*job.warnings, *_refusals(job.compiled, job.options)],
    )


def _run(program: Program) -> Run:
    return Run(plan_of(program), program.graph if isinstance(program, GraphProgram) else None)


def _result(job: Job, outcome: Outcome, before: Run, after: Run, reuse: Reuse) -> Result:
    solution, measured, budget_bytes = outcome.solution, outcome.measured, outcome.goal.budget_bytes
    program, reference = solution.program, outcome.reference
    is_graph = isinstance(reference, GraphProgram)
    is_told = measured or job.options.memory == "process" or job.options.target == "arena"
    return Result(
        kind=job.source.kind,
        graph_hash=job.source.content_hash,
        budget_bytes=None if budget_bytes is None else int(budget_bytes),
        budget_met=None if budget_bytes is None else outcome.goal.fits(solution.confirmed.metrics),
        planned=Planned(
            before=_planned(before.plan, 0.0),
            after=_planned(after.plan, program.overhead_over(reference) if is_graph else 0.0),
        ),
        measured=measured,
        verification=outcome.verification,
        peak=peak_of(after.plan.buffers, after.graph, after.plan.step_nodes),
        lower_bound=program.lower_bound if is_graph else None,
        packing=program.packing,
        frontier=list(program.frontier) if is_graph else [],
        measured_frontier=list(_measured_points(measured)) if measured else [],
        alternatives=solution.alternatives,
        suggested_slice=outcome.suggested_slice,
        weight_bytes=outcome.weight_bytes,
        estimated_process_bytes=outcome.estimated_process_bytes,
        recomputed_edges=list(outcome.recomputed_edges),
        reuse=reuse,
        split=outcome.split,
        weights=outcome.weights,
        strategy=solution.strategy,
        stages=list(stages_of(job.stages.values())),
        plan_reused=solution.is_reused,
        warnings=[
            *([_INTERRUPTED] if job.is_interrupted else []),
            *job.warnings,
            *_refusals(solution.strategy, job.options),
            *([] if is_told else weight_warnings(outcome.weight_bytes, before.plan.peak_bytes)),
        ],
    )


def _measured_points(measured: Measured) -> Iterator[MeasuredPoint]:
    for each in dict.fromkeys([measured.before, measured.after]):
        extra = each.latency_seconds / (measured.before.latency_seconds or 1) - 1
        yield MeasuredPoint(activation_bytes=each.activation_bytes, overhead=extra, verified=True)


def _planned(plan: Plan, overhead: float) -> PlannedMemory:
    return PlannedMemory(
        peak_bytes=plan.peak_bytes, arena_bytes=plan.arena_bytes, overhead=overhead
    )


def _refusals(strategy: Strategy, options: Options) -> list[str]:
    return [
        f"The {each.name} pass was asked for and left out. {each.reason}"
        for each in strategy.disabled
        if each.name in options.enable
    ]


def reuses_in(plan: Plan) -> Reuses:
    """Which buffer takes over whose bytes."""
    rows, lower, _, bottom, top = pieces_of(plan.buffers)
    found = find_reuses(lower, plan.offsets[rows] + bottom, top - bottom)
    successor, previous = rows[found.successor], rows[found.previous]
    others = successor != previous  # After a gap, a buffer may get its own bytes back.
    return Reuses(successor[others], previous[others], found.offset[others], found.size[others])


def reuse_of(plan: Plan, found: Reuses) -> Reuse:
    ids = plan.buffers.ids
    between = [
        Takeover(
            heir=ids[found.successor[at]],
            previous=ids[found.previous[at]],
            size_bytes=int(found.size[at]),
        )
        for at in np.argsort(-found.size, kind="stable")[:_MOST_SHOWN]
    ]
    in_place = list(_in_place(plan))
    return Reuse(
        takeovers=len(found.size),
        in_place=len(in_place),
        largest=heapq.nlargest(_MOST_SHOWN, [*between, *in_place], key=attrgetter("size_bytes")),
    )


def _in_place(plan: Plan) -> Iterator[Takeover]:
    for name, place in plan.layout.values.items() if plan.layout else ():
        if place.sharing == "in_place" and place.source and place.size:
            yield Takeover(heir=name, previous=place.source, size_bytes=place.size, in_place=True)
