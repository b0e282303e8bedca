"""Works around onnxruntime's treatment of the values that a body captures from an outer graph.

Postcondition: the model, changed in place, has the same interface and the same function.
"""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import captured, constant_values, is_operator, is_quantized
from lowtide.graph.onnx.quantization import MOVING
from lowtide.graph.onnx.structure import FreshNames, graphs_within
from lowtide.passes.builder import Builder, Term, TermBuilder
from lowtide.passes.edits import redirect

_MOST_COPIED_BYTES = 1 << 13

_CONVOLUTION_WEIGHTS = {"Conv": (1, 2), "FusedConv": (1, 2), "QLinearConv": (3, 8)}


def opaque_zero(build: TermBuilder) -> Term:
    """An int64 zero that onnxruntime can't fold, as it comes out of a loop."""
    dtypes = {"trip": ir.DataType.INT64, "again": ir.DataType.BOOL, "zero": ir.DataType.INT64}
    given = [ir.val(build.names.like(name), dtype, []) for name, dtype in dtypes.items()]
    inner = build.nested()
    carried = [inner.of(value).op("Identity").value for value in given[1:]]
    body = inner.graph("once", given, carried)
    return build.op("Loop", *map(np.array, (1, True, 0)), body=body)


def bring_weights_near(model: ir.Model) -> None:
    """Lets the convolutions in a body treat captured weights as their own.

    onnxruntime uses its blocked convolutions only for weights of the node's own graph, but holds a
    weight that is written into a body twice. So the body reads it through a Concat of one input,
    which onnxruntime folds while loading: the file and the session each hold the weight once. The
    same would double a MatMul's weight, which is packed ahead of time, so those stay as they are.

    A quantized convolution gets its integers in that way. Small scales, zero points and biases are
    copied in: integer kernels pack those too, and onnxruntime refuses a weight that a body
    transposes unless the scale is the body's own.
    """
    constants, build = constant_values(model), Builder(FreshNames(model.graph))
    for body in list(model.graph.subgraphs()):
        for node in list(body):
            for position, weight in enumerate(node.inputs):
                if weight is None or weight not in constants or weight.graph is body:
                    continue
                if near := _local(build, node, position, weight):
                    near.name = build.names.like(f"{weight.name}:near")
                    build.insert_before(node)
                    node.replace_input_with(position, near)


def _local(build: Builder, reader: ir.Node, position: int, weight: ir.Value) -> ir.Value | None:
    if _is_convolution_weight(reader, position):
        return build.emit("Concat", weight, name="near", axis=0)
    if position and (is_quantized(reader) or is_operator(reader, "DequantizeLinear")):
        tensor = ir.convenience.get_const_tensor(weight)
        if tensor is not None and tensor.nbytes <= _MOST_COPIED_BYTES:
            copy = ir.Tensor(tensor.numpy(), tensor.dtype)
            return build.emit("Constant", name="near", value=copy)
    return None


def _is_convolution_weight(reader: ir.Node, position: int) -> bool:
    if is_operator(reader, "DequantizeLinear"):
        uses = reader.outputs[0].uses()
        return not position and any(_is_convolution_weight(*use) for use in uses)
    return position in _CONVOLUTION_WEIGHTS.get(reader.op_type, ())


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
    while maker is not None and is_operator(maker, *MOVING) and maker.inputs[0] is not None:
        maker = maker.inputs[0].producer()
    is_moved = maker is not first and value.index() == 0
    return is_moved and maker is not None and is_operator(maker, "DequantizeLinear")
