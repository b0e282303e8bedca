"""Says what stands in the way when a model gains little, or misses its budget."""

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.lifetimes import floor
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
    made = (v for v in subject.model.ir.graph.outputs if v.producer() and v in subject.facts)
    outputs = {str(value.name): subject.facts[value].nbytes for value in made}
    if (size := sum(outputs.values())) >= _DOMINANT_SHARE * peak_bytes and size:
        names = listing(sorted(outputs, key=outputs.__getitem__, reverse=True))
        return (
            f"The floor is the model's output, {names}, at {format_bytes(size)}: it must exist "
            "whole. To go lower, export a model that returns less."
        )
    size, node = floor(choice.graph, in_place=context.passes.wants("in_place"))
    if node is None:
        return "The model makes no tensor of known size."
    remedy = "Enabling chunk" if "chunk" in context.options.disable else "A higher max_overhead"
    return (
        f"The floor is {node.name} ({node.op}), which needs {format_bytes(size)} at once and was "
        f"not split further. {remedy} may allow that."
    )
