"""Which operators gain from fp16, which need fp32, and which follow their inputs."""

from collections.abc import Mapping
from enum import Enum, auto

import onnx_ir as ir

from lowtide.graph.onnx.operators import draws_numbers, is_standard
from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import Trait


class Need(Enum):
    HALF = auto()
    """Products, which hold the weights."""
    FOLLOW = auto()
    """In fp16 if an input is."""
    MOVE = auto()
    """Changes no number, so it is also in fp16 if all its readers are."""
    FULL = auto()
    """Sensitive: softmax, normalisations, losses, and all that the table leaves out."""
    STATISTIC = auto()
    """Sensitive, and so is the arithmetic that reads its result, as in a written-out norm."""


_NEEDS: Mapping[str, Need] = {
    **dict.fromkeys((*Trait.ELEMENTWISE.op_types, "AveragePool", "MaxPool", "Resize"), Need.FOLLOW),
    **dict.fromkeys((*Trait.VIEW.op_types, *Trait.DATA_MOVEMENT.op_types, "Dropout"), Need.MOVE),
    **dict.fromkeys(("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"), Need.HALF),
    **dict.fromkeys(("Cast", "Ceil", "Cos", "Floor", "Mod", "Round", "Sin", "Tan"), Need.FULL),
    **dict.fromkeys(("Cosh", "Sinh", "Softplus"), Need.FULL),
    **dict.fromkeys(("Exp", "Log", "Pow", "Reciprocal", "Sqrt"), Need.STATISTIC),
    **dict.fromkeys(Trait.REDUCTION.op_types, Need.STATISTIC),
}


def need_of(node: ir.Node) -> Need:
    if not is_standard(node) or draws_numbers(node):
        return Need.FULL
    is_square = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
    return Need.STATISTIC if is_square else _NEEDS.get(node.op_type, Need.FULL)


def float_operands(node: ir.Node, env: ShapeEnv, opset: int) -> tuple[list[int], list[ir.Value]]:
    """The positions of the inputs that change type together, and the outputs that change too.

    There are none if those are not all fp32, or if the operator has no fp16 form.
    """
    if (schema := find_schema("", node.op_type, opset)) is None or not schema.inputs:
        return [], []
    kind = schema.inputs[1 if node.op_type == "Where" else 0].type_str
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    inputs = {
        position: value
        for position, value in enumerate(node.inputs)
        if value and schema.inputs[min(position, len(schema.inputs) - 1)].type_str == kind
    }
    outputs = [
        value
        for position, value in enumerate(node.outputs)
        if schema.outputs[min(position, len(schema.outputs) - 1)].type_str == kind
    ]
    are_full = all(is_full(value, env) for value in inputs.values())
    converts = are_full and "tensor(float16)" in allowed.get(kind, ())
    return (list(inputs), outputs) if converts else ([], [])


def is_full(value: ir.Value, env: ShapeEnv) -> bool:
    return value in env and env[value].dtype == ir.DataType.FLOAT
