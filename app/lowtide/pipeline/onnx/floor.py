"""Says what stands in the way when a model gains little, or misses its budget."""

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.lifetimes import floor
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Choice
from lowtide.pipeline.onnx.subject import Subject

_LITTLE_GAIN = 3.0
_DOMINANT_SHARE = 0.5


def explain_floor(
    context: Context, subject: Subject, baseline: Baseline, choice: Choice, budget: int | None
) -> None:
    if budget is not None and choice.memory_bytes > budget:
        context.warn(
            f"The budget of {format_bytes(budget)} was not met. {_holder(subject, choice)}"
        )
    elif budget is None and baseline.memory_bytes < _LITTLE_GAIN * choice.memory_bytes:
        context.warn(f"Little more can be gained. {_holder(subject, choice)}")


def _holder(subject: Subject, choice: Choice) -> str:
    graph = subject.model.ir.graph
    outputs = {str(v.name): subject.facts[v].nbytes for v in graph.outputs if v in subject.facts}
    if (size := sum(outputs.values())) >= _DOMINANT_SHARE * choice.plan.peak_bytes and size:
        names = listing(sorted(outputs, key=outputs.__getitem__, reverse=True))
        return (
            f"The floor is the model's output, {names}, at {format_bytes(size)}: it must exist "
            "whole. To go lower, export a model that returns less."
        )
    size, node = floor(choice.graph)
    if node is None:
        return "The model makes no tensor of known size."
    return (
        f"The floor is {node.name} ({node.op}), which needs {format_bytes(size)} at once and was "
        "not split further. A higher max_overhead may allow that."
    )
