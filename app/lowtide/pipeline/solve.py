"""Gets a job its winner, from the plan cache or by a search, and logs what each pass did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from lowtide.contract.passes import PASSES
from lowtide.contract.results import Alternative, DisabledPass, Strategy
from lowtide.passes.base import ProgramT
from lowtide.passes.pack import plan_of
from lowtide.passes.program import Program
from lowtide.pipeline.cache import CacheMiss, Entry, decode, fetch, key_of, stored_steps, versions
from lowtide.pipeline.candidate import Candidate, replay
from lowtide.pipeline.job import Job
from lowtide.pipeline.search import ConfirmedT, Search
from lowtide.pipeline.stages import Product, Scheduled

_TIME_IS_UP = 0.1
"""Of the limit. A search leaves about so much to the passes after it."""


@dataclass(frozen=True)
class Solution(Generic[ProgramT, ConfirmedT]):
    program: ProgramT
    confirmed: ConfirmedT
    strategy: Strategy
    baseline_bytes: float
    alternatives: list[Alternative]
    entry: Entry | None = None
    """For the plan cache, if the job ends well."""
    is_reused: bool = False


def solve(
    search: Search[ProgramT],
    confirm: Callable[[ProgramT], ConfirmedT],
    structure: Callable[[], object],
    advise: Callable[[ConfirmedT], list[Alternative]] = lambda _: [],
) -> Solution[ProgramT, ConfirmedT] | None:
    """None if not even the search's start can be confirmed."""
    job = search.job
    key = key_of(job, structure()) if job.plans else ""
    if job.plans and (stored := fetch(job.plans, key)) is not None:
        with job.stage("recall") as stage:
            try:
                stage.summary = "Replayed an earlier search on a graph of this structure."
                return _recalled(search, decode(stored, key), confirm)
            except Exception as error:  # An entry is outside input, and may trip any pass.
                cause = str(error) if isinstance(error, CacheMiss) else f"It failed: {error}"
                stage.summary = f"Set aside the cached plan. {cause[:300].rstrip('.')}."
    job.ahead = "verifying and writing"
    if (found := search.run(confirm)) is None:
        return None
    winner, confirmed = found
    limit_seconds = job.options.time_limit
    if job.search_seconds_left <= _TIME_IS_UP * limit_seconds and not job.is_interrupted:
        job.warn(f"The search used up its {limit_seconds:g} s. A higher time_limit may gain more.")
    reasons = search.reasons | search.disabled
    strategy = logged(job, winner, reasons)
    job.ahead = "the report"
    alternatives = advise(confirmed)
    entry, baseline_bytes = None, search.target.baseline.memory_bytes
    if job.plans and not (search.is_disturbed or job.is_interrupted):
        entry = Entry(
            key=key,
            made_by=versions(),
            steps=stored_steps(winner),
            reasons=reasons,
            planned_bytes=_planned_bytes(winner.program),
            is_within_budget=search.goal.fits(confirmed.metrics),
            alternatives=alternatives,
        )
    return Solution(winner.program, confirmed, strategy, baseline_bytes, alternatives, entry)


def logged(job: Job, winner: Candidate[Any], reasons: Mapping[str, str]) -> Strategy:
    """Writes the winner's steps into their stages. Each pass is applied, or has a reason."""
    applied = {name for name in job.compiled.applied if PASSES[name].changes == "what"}
    reasons = dict(reasons)
    for step in winner.lineage:
        with job.stage(step.name) as stage:
            stage.summary = step.applied.summary
            if step.applied.is_idle:
                reasons[step.name] = step.applied.summary
            else:
                applied.add(step.name)
                stage.leaves(_product(step), step.program.peak_bytes)
    left_out = {n: reasons.get(n, "The job had no use for it.") for n in PASSES if n not in applied}
    for name in left_out.keys() & job.stages.keys():
        job.stages[name].summary = left_out[name]
    return Strategy(
        applied=[name for name in PASSES if name in applied],
        disabled=[DisabledPass(name=name, reason=reason) for name, reason in left_out.items()],
    )


def _recalled(
    search: Search[ProgramT], entry: Entry, confirm: Callable[[ProgramT], ConfirmedT]
) -> Solution[ProgramT, ConfirmedT]:
    winner = replay(search.start, entry.steps_for(search.target))
    for step in winner.lineage:
        with search.job.stage(step.name):
            _ = step.applied
    if _planned_bytes(winner.program) != entry.planned_bytes:
        raise CacheMiss("It leads to another plan than it did.")
    confirmed = confirm(winner.program)
    if objection := search.objection(winner, confirmed.metrics):
        raise CacheMiss(objection)
    if entry.is_within_budget and not search.goal.fits(confirmed.metrics):
        raise CacheMiss("It no longer meets the budget.")
    strategy = logged(search.job, winner, entry.reasons)
    baseline_bytes = search.target.baseline.memory_bytes
    return Solution(
        winner.program, confirmed, strategy, baseline_bytes, entry.alternatives, is_reused=True
    )


def _planned_bytes(program: Program) -> tuple[int, int]:
    return program.peak_bytes, plan_of(program).arena_bytes


def _product(step: Candidate[Any]) -> Product:
    """What a dump shows of a step: the model that it wrote, or else its offsets or its schedule."""
    program = step.program
    if step.is_rewrite:
        model: Product = program.shipped
        return model
    if program.offsets is not None:
        return plan_of(program)
    return Scheduled(program.graph, program.schedule)
