"""Corrects what a model declares of its inputs and outputs, where onnxruntime would refuse it.

Each function changes the model, and gives a warning for each correction.
"""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import TensorInfo


def open_zero_dimensions(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Some exporters write 0 for any size. Only a shape that is given tells that from empty."""
    warnings = []
    for value in real_inputs(model):
        name, declared = name_of(value), value.shape
        if declared is None or not isinstance(value.type, ir.TensorType) or 0 not in declared.dims:
            continue
        if any(a == 0 and b for a, b in zip(declared, shapes.get(name, ()), strict=False)):
            _open_zeros(value)
            warnings.append(f"{name} was declared with a size of 0, which now stands for any size.")
        elif name not in shapes and len(real_inputs(model)) == 1:
            warnings.append(
                f"{name} is declared with a size of 0, so it is empty. If that stands for any "
                "size, give its shape with --shape or --inputs."
            )
            return warnings
    for value in model.graph.outputs if warnings else ():
        if value.producer():
            _open_zeros(value)
    return warnings


def _open_zeros(value: ir.Value) -> None:
    if value.shape is not None:
        value.shape = ir.Shape([None if size == 0 else size for size in value.shape])


def type_outputs(model: ir.Model, env: Sequence[TensorInfo | None]) -> list[str]:
    """An output that has no type gets its own in silence: a runtime reports that one anyway."""
    warnings = []
    for value, info in zip(model.graph.outputs, env, strict=True):
        if info is None or value.dtype == info.dtype:
            continue
        if isinstance(value.type, ir.TensorType) and value.dtype:
            warnings.append(
                f"Output {value.name} was declared as {value.dtype.name.lower()}. It is "
                f"{info.dtype.name.lower()}, and now says so."
            )
        value.type = ir.TensorType(info.dtype)
    return warnings
