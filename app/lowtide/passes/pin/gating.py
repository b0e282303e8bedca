"""Where gates could stand in a schedule, and where they must."""

from collections.abc import Iterator

import onnx_ir as ir

from lowtide.graph.lifetimes import Schedule
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import is_view, reads
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.gates import GATE_TYPES, Gate
from lowtide.passes.pin.walk import folded_nodes


def twins_in(steps: list[ir.Node], schedule: Schedule) -> set[str | None]:
    """The steps that repeat an earlier one on the same storage, which onnxruntime would merge."""
    storage: dict[ir.Value | None, ir.Value | None] = {}
    seen: set[tuple[str, tuple[ir.Value | None, ...]]] = set()
    twins = set()
    for step, origin in zip(steps, schedule, strict=True):
        if is_view(step):
            storage[step.outputs[0]] = storage.get(step.inputs[0], step.inputs[0])
            continue
        work = origin, tuple(storage.get(value, value) for value in reads(step))
        if work in seen:
            twins.add(step.name)
        seen.add(work)
    return twins


def possible_gates(model: OnnxModel, env: ShapeEnv, steps: list[ir.Node]) -> Iterator[Gate]:
    """One from each step to the next. Views take none: they are free, and get fused away."""
    constants, folded = constant_values(model.ir), folded_nodes(model, env)
    names = FreshNames(model.ir.graph)

    def passable(values: list[ir.Value]) -> list[ir.Value]:
        return [v for v in values if v in env and env[v].dtype in GATE_TYPES]

    def harm(step: ir.Node, value: ir.Value) -> tuple[bool, bool, bool]:
        """A gate hides a shape from a body, a weight from prepacking, a setting from folding."""
        return value not in step.inputs, value in constants, env[value].data is not None

    awaited = None
    for step in steps:
        if is_view(step) or step in folded:
            continue
        inputs = reads(step)
        follows = awaited is None or any(v.producer() is awaited.producer() for v in inputs)
        if awaited is not None and not follows and (choices := passable(inputs)):
            held = min(choices, key=lambda value: harm(step, value))
            name = names.like(f"{step.name}.gate")
            yield Gate(name, step.name or "", name_of(held), name_of(awaited))
        awaited = next(iter(passable([v for v in step.outputs if v.name])), awaited)
