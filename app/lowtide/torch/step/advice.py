"""Tells the user what was planned, and what stands in the way of less."""

import logging
import warnings

from lowtide.contract.quantities import format_bytes
from lowtide.torch.footprint import Usage
from lowtide.torch.plan import Plan
from lowtide.torch.step.parts import Step

_LARGE_OUTPUT_SHARE = 0.2
_REMEDY = "Raise the budget or time_limit, or use a smaller batch."
_AGAIN = "Now that its graphs are known, the next step plans them again."

_log = logging.getLogger("lowtide.torch")


class BudgetWarning(UserWarning):
    """A step will train, but in more memory than was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, BudgetWarning, stacklevel=2)


def report_graph(plan: Plan, usage: Usage) -> None:
    """For a graph that is a whole step."""
    _report(plan, [str(plan), _on_outputs(usage, plan)], _REMEDY)


def report_step(plan: Plan, step: Step, *, replans: bool) -> None:
    """`plan` is that of any of the step's graphs."""
    count = len(step.graphs)
    summary = (
        f"The step runs {count} graph{'s' * (count != 1)}, with a peak of "
        f"{format_bytes(plan.peak_bytes)} in place of {format_bytes(plan.baseline_bytes)}."
    )
    on_outputs = _on_outputs(step.graphs[-1].usage, plan)
    sentences = [summary, plan.verdict, _on_breaks(step), on_outputs, _AGAIN if replans else ""]
    _report(plan, sentences, "" if replans else _REMEDY)


def _report(plan: Plan, sentences: list[str], remedy: str) -> None:
    text = " ".join(filter(None, sentences))
    _log.info("%s", text)
    if plan.budget_met is False:
        warn(f"{text} {remedy}".rstrip())


def _on_breaks(step: Step) -> str:
    if not (costliest := step.costliest_break()):
        return ""
    cut, size_bytes = costliest
    return (
        f"The graph break that costs the most is at {cut}: {format_bytes(size_bytes)} of tensors "
        "and gradients cross it, and can't be chunked or recomputed."
    )


def _on_outputs(usage: Usage, plan: Plan) -> str:
    if usage.boundary_bytes <= _LARGE_OUTPUT_SHARE * plan.peak_bytes:
        return ""
    return (
        f"Outputs and their gradients take {format_bytes(usage.boundary_bytes)}. Compute the loss "
        "inside what you compile, and drop outputs that training never reads, such as logits: "
        'lowtide.torch.compile(model, outputs=["loss"]).'
    )
