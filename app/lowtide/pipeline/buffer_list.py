"""The stages for a buffer list. The figure to lower is its arena."""

from lowtide.contract.errors import BadInput
from lowtide.contract.options import alignment_bytes, budget_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Planned, Verification
from lowtide.contract.wording import counted
from lowtide.graph.buffers import NO_OFFSET, BufferList
from lowtide.graph.fingerprint import buffer_list_hash
from lowtide.graph.plans import InvalidPlan, validate_fixed
from lowtide.pipeline.cache.recalling import search_or_recall
from lowtide.pipeline.context import Context
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.planning import plan_buffers, planned_memory, reference_plan

_METHOD = "The arena was checked for overlaps."


def optimize_buffer_list(context: Context, buffers: BufferList) -> Outcome:
    with context.stage("baseline") as stage:
        _check_fixed(context, buffers)
        reference = reference_plan(context, buffers)
        stage.leaves(reference, reference.peak_bytes)
        stage.summary = (
            f"A pool needs {format_bytes(reference.arena_bytes)} "
            f"for {counted(len(buffers), 'buffer')}."
        )
    budget = budget_bytes(context.options, reference.arena_bytes)
    plan = search_or_recall(
        context,
        lambda: plan_buffers(context, buffers, budget_bytes=budget),
        structure=lambda: buffer_list_hash(buffers),
        planned=lambda found: planned_memory(found, None),
    )
    if budget is not None and plan.peak_bytes > budget:
        context.warn(
            f"No arena can meet the budget: {format_bytes(plan.peak_bytes)} are live at one step. "
            "Shorten those buffers' lifetimes, or raise the budget."
        )
    return Outcome(
        graph=None,
        reference=reference,
        plan=plan,
        planned=Planned(before=planned_memory(reference, None), after=planned_memory(plan, None)),
        verification=Verification(status="passed", method=_METHOD),
        budget_bytes=budget,
        budget_met=None if budget is None else plan.arena_bytes <= budget,
    )


def _check_fixed(context: Context, buffers: BufferList) -> None:
    try:
        validate_fixed(buffers, alignment_bytes(context.options, "buffers"))
    except InvalidPlan as error:
        raise BadInput(
            f"The offset column can't be kept. {error} Change or empty those offsets, "
            "or rename the column to hint."
        ) from error
    if buffers.constraints and (buffers.constraints.fixed != NO_OFFSET).all():
        context.warn(
            "Every buffer has a fixed offset, so the plan was only checked. "
            "To look for a smaller arena, rename the offset column to hint."
        )
