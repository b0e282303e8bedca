"""Jobs on a buffer list, which lower its arena, and on a cost graph, which lower its peak."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from lowtide.contract.errors import BadInput
from lowtide.contract.options import alignment_bytes, allowed_overhead, budget_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Verification
from lowtide.contract.wording import counted
from lowtide.graph.buffers import NO_OFFSET, BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.fingerprint import buffer_list_hash, cost_graph_hash
from lowtide.graph.lifetimes import floor
from lowtide.graph.plans import InvalidPlan, validate, validate_fixed
from lowtide.passes.base import ProgramT
from lowtide.passes.pack import plan_of
from lowtide.passes.program import BufferProgram, CostProgram, GraphProgram, Program
from lowtide.pipeline.artifacts import Outcome
from lowtide.pipeline.job import Job
from lowtide.pipeline.search import Search
from lowtide.pipeline.solve import Solution, solve
from lowtide.pipeline.stages import Scheduled
from lowtide.targets.base import Goal, Metrics, Target
from lowtide.targets.planned import BufferArena, Peak

_HANDLING_PER_READING = 4.5
"""All that a buffer list needs besides packing, as a multiple of the time to read it."""
_MOST_HANDLING_SHARE = 0.75


@dataclass(frozen=True)
class _Validated:
    metrics: Metrics


def optimize_buffer_list(job: Job, buffers: BufferList) -> Outcome:
    """The job ends within the time limit as a whole, unless that is very short."""
    with job.stage("baseline") as stage:
        start = BufferProgram(
            buffer_list=buffers, alignment=alignment_bytes(job.options, "buffers")
        )
        _check_fixed(job, start)
        stage.leaves(pooled := plan_of(start), start.peak_bytes)
        pool = f"A pool needs {format_bytes(pooled.arena_bytes)}"
        stage.summary = f"{pool} for {counted(len(buffers), 'buffer')}."
    handling_seconds = _HANDLING_PER_READING * job.stages["read"].seconds
    job.search_seconds_left -= min(handling_seconds, _MOST_HANDLING_SHARE * job.options.time_limit)
    target = BufferArena(pooled)
    solution, goal = _solved(job, target, start, lambda: buffer_list_hash(buffers))
    if goal.budget_bytes is not None and start.peak_bytes > goal.budget_bytes:
        job.warn(
            f"No arena can meet the budget: {format_bytes(start.peak_bytes)} are live at one step. "
            "Shorten those buffers' lifetimes, or raise the budget."
        )
    checked = Verification(status="passed", method="The arena was checked for overlaps.")
    return Outcome(replace(start, offsets=pooled.offsets), solution, goal, checked)


def optimize_cost_graph(job: Job, graph: CostGraph) -> Outcome:
    with job.stage("baseline") as stage:
        start = CostProgram(cost_graph=graph, alignment=alignment_bytes(job.options, "cost_graph"))
        stage.leaves(Scheduled(graph, start.schedule), start.peak_bytes)
        listed = f"The listed order of {counted(len(graph.nodes), 'node')}"
        stage.summary = f"{listed} peaks at {format_bytes(start.peak_bytes)}."
    solution, goal = _solved(job, Peak(start), start, lambda: cost_graph_hash(graph))
    if goal.budget_bytes is not None and not goal.fits(solution.confirmed.metrics):
        job.warn(_why_over_budget(job, solution, goal.budget_bytes))
    method = "The schedule was replayed against the graph, and the arena was checked for overlaps."
    return Outcome(start, solution, goal, Verification(status="passed", method=method))


def goal_of(job: Job, target: Target[Any]) -> Goal:
    budget = budget_bytes(job.options, int(target.baseline.memory_bytes))
    return Goal(budget, allowed_overhead(job.options))


def validate_plan(job: Job, program: Program) -> None:
    """By a check that shares no code with the packer. Building the buffers checks a schedule."""
    with job.stage("validate") as stage:
        validate(plan_of(program), program.alignment)
        stage.summary = "Offsets keep their constraints, and no byte is held twice at once."


def _solved(
    job: Job, target: Target[ProgramT], start: ProgramT, structure: Callable[[], object]
) -> tuple[Solution[ProgramT, _Validated], Goal]:
    def confirm(program: ProgramT) -> _Validated:
        validate_plan(job, program)
        return _Validated(target.estimate(program))

    solution = solve(Search(job, target, goal := goal_of(job, target), start), confirm, structure)
    assert solution is not None, "no pass makes a plan worse than the baseline"
    return solution, goal


def _check_fixed(job: Job, program: BufferProgram) -> None:
    try:
        validate_fixed(program.buffers, program.alignment)
    except InvalidPlan as error:
        raise BadInput(
            f"The offset column can't be kept. {error} Change or empty those offsets, "
            "or rename the column to hint."
        ) from error
    if (asked := program.buffers.constraints) and (asked.fixed != NO_OFFSET).all():
        job.warn(
            "Every buffer has a fixed offset, so the plan was only checked. "
            "To look for a smaller arena, rename the offset column to hint."
        )


def _why_over_budget(job: Job, solution: Solution[GraphProgram, _Validated], budget: float) -> str:
    floor_bytes, node = floor(solution.program.graph)
    is_limited = math.isfinite(allowed_overhead(job.options))
    if node and floor_bytes > budget:
        return (
            f"No schedule can meet the budget: {node.name} alone needs "
            f"{format_bytes(floor_bytes)}. Split that node, or raise the budget."
        )
    if (bound := solution.program.lower_bound) and bound.peak_bytes > budget:
        return (
            f"No schedule can meet the budget{' within max_overhead' * is_limited}: "
            f"every one needs at least {format_bytes(bound.peak_bytes)}."
        )
    if "recompute" not in solution.strategy.applied:
        return "The budget was not met without recomputation. Stop disabling recompute."
    if is_limited:
        return (
            f"No schedule was found that meets the budget within {job.options.max_overhead} "
            "more cost. Raise max_overhead or the budget."
        )
    return "No schedule was found that meets the budget. Raise time_limit or the budget."
