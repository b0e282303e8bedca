"""Says what stands in the way when a model gains little, or misses its budget."""

import math

from lowtide.contract.options import allowed_overhead
from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.costs import Node
from lowtide.graph.lifetimes import floor
from lowtide.graph.onnx.structure import bodies
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.subject import Subject

_LITTLE_GAIN = 3.0
_DOMINANT_SHARE = 0.5
_SLIGHT_BYTES = 32 << 10
"""Less than onnxruntime takes to run a model with no nodes."""


def explain_floor(
    context: Context, subject: Subject, baseline: Baseline, choice: Choice, budget: int | None
) -> None:
    if context.is_interrupted:  # What holds the peak of a search cut short is no floor.
        return
    if budget is not None and choice.memory_bytes > budget:
        holder = _holder(context, subject, choice)
        context.warn(f"The budget of {format_bytes(budget)} was not met. {holder}")
    elif budget is None and baseline.memory_bytes < _LITTLE_GAIN * choice.memory_bytes:
        context.warn(f"Little more can be gained. {_holder(context, subject, choice)}")


def _holder(context: Context, subject: Subject, choice: Choice) -> str:
    peak_bytes = choice.plan.peak_bytes
    if context.options.target == "onnxruntime" and choice.measured and peak_bytes < _SLIGHT_BYTES:
        return (
            "The floor is what onnxruntime itself takes for a run: the model's tensors need only "
            f"{format_bytes(peak_bytes)}."
        )
    made = (v for v in subject.model.ir.graph.outputs if v.producer() and v in subject.env)
    outputs = {str(value.name): subject.env[value].nbytes for value in made}
    if (size := sum(outputs.values())) >= _DOMINANT_SHARE * peak_bytes and size:
        names = listing(sorted(outputs, key=outputs.__getitem__, reverse=True))
        return (
            f"The floor is the model's output, {names}, at {format_bytes(size)}: it must exist "
            "whole. To go lower, export a model that returns less."
        )
    size, node = floor(choice.graph, in_place=context.passes.wants("in_place"))
    if node is None:
        return "The model makes no tensor of known size."
    size = min(size, peak_bytes)  # A loop's cost knows nothing of writing in place inside it.
    needs = f"{node.name} ({node.op}), which needs {format_bytes(size)} at once"
    return f"The floor is {needs}. {_remedy(context, subject, node)}"


def _remedy(context: Context, subject: Subject, node: Node) -> str:
    """Chunking splits no loop or branch that the reference came with."""
    options = context.options
    if any(each.name == node.name and bodies(each) for each in subject.model.ir.graph):
        if options.accumulate > 1:
            return "That is one micro-batch. A higher accumulate makes those smaller."
        return "No pass splits what runs inside it. To go lower, use smaller inputs."
    if "chunk" in options.disabled:
        return "Enabling chunk may split it."
    if math.isfinite(allowed_overhead(options)) and "chunk" in context.trail:
        return "It was not split further. A higher max_overhead may allow that."
    return "No loop that was tried splits it further. To go lower, use smaller inputs."
