"""Works around onnxruntime's treatment of the values that a body captures from an outer graph.

Postcondition: the model, changed in place, has the same interface and the same function.
"""

import onnx_ir as ir

from lowtide.graph.onnx.operators import captured, constant_values, is_operator
from lowtide.graph.onnx.structure import FreshNames, graphs_within
from lowtide.passes.builder import Builder
from lowtide.passes.edits import redirect

_MOST_COPIED_BYTES = 1 << 13

_MOVING = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def bring_weights_near(model: ir.Model) -> None:
    """Lets the convolutions in a body treat captured weights as their own.

    onnxruntime uses its blocked convolutions only for weights of the node's own graph, but holds a
    weight that is written into a body twice. So the body reads it through a Concat of one input,
    which onnxruntime folds while loading: the file and the session each hold the weight once. The
    same would double a MatMul's weight, which is packed ahead of time, so those stay as they are.

    A quantized weight that a body transposes becomes the body's own while the model loads.
    onnxruntime then refuses it unless the scale is the body's too, so small scales are copied in.
    """
    constants, build = constant_values(model), Builder(FreshNames(model.graph))
    for body in list(model.graph.subgraphs()):
        for node in list(body):
            for position, weight in enumerate(node.inputs):
                if not position or weight is None or weight not in constants:
                    continue
                if weight.graph is not body and (near := _local(build, node, weight)):
                    near.name = build.names.like(f"{weight.name}:near")
                    build.insert_before(node)
                    node.replace_input_with(position, near)


def _local(build: Builder, reader: ir.Node, weight: ir.Value) -> ir.Value | None:
    if reader.op_type == "Conv":
        return build.emit("Concat", weight, name="near", axis=0)
    dequantizes = reader.op_type == "DequantizeLinear"
    if dequantizes and any(each.op_type == "Transpose" for each in reader.successors()):
        tensor = ir.convenience.get_const_tensor(weight)
        if tensor is not None and tensor.nbytes <= _MOST_COPIED_BYTES:
            return build.emit(
                "Constant", name="near", value=ir.Tensor(tensor.numpy(), tensor.dtype)
            )
    return None


def shield_dequantized(model: ir.Model) -> None:
    """Keeps onnxruntime from crashing on a dequantized value that a body captures.

    It propagates a DequantizeLinear through operators that only move data, and assumes that each
    reader of their results has it as an explicit input. A Sum of one input stops the propagation.
    """
    constants, build = constant_values(model), Builder(FreshNames(model.graph))
    for graph in list(graphs_within(model.graph)):
        for node in list(graph):
            for value in captured(node):
                if value.graph is graph and value not in constants and _is_moved_dequantized(value):
                    shielded = build.value(f"{value.name}:shielded")
                    build.node("Sum", value, outputs=[shielded], name="shield")
                    build.insert_before(node)
                    redirect(node, {value: shielded})


def _is_moved_dequantized(value: ir.Value) -> bool:
    first = maker = value.producer()
    while maker is not None and is_operator(maker, *_MOVING) and maker.inputs[0] is not None:
        maker = maker.inputs[0].producer()
    is_moved = maker is not first and value.index() == 0
    return is_moved and maker is not None and is_operator(maker, "DequantizeLinear")
