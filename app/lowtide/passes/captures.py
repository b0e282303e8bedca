"""Works around onnxruntime's treatment of the values that a body captures from an outer graph.

Postcondition: the model, changed in place, has the same interface and the same function.
"""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import (
    captured,
    constant_values,
    fixed_tensor,
    is_operator,
    is_quantized,
)
from lowtide.graph.onnx.quantization import MOVING, reads_dequantized
from lowtide.graph.onnx.structure import FreshNames, graphs_within, name_of
from lowtide.graph.onnx.writer import MOST_INNER_BYTES
from lowtide.passes.builder import Builder, Term, TermBuilder
from lowtide.passes.edits import redirect

_CONVOLUTION_WEIGHTS = {"Conv": (1, 2), "FusedConv": (1, 2), "QLinearConv": (3, 8)}


def opaque_zero(build: TermBuilder) -> Term:
    """An int64 zero that onnxruntime can't fold, as it comes out of a loop.

    The loop never starts. OpenVINO sees that, and so still knows the shapes that it needs.
    """
    dtypes = {"trip": ir.DataType.INT64, "again": ir.DataType.BOOL, "zero": ir.DataType.INT64}
    given = [ir.val(build.names.like(name), dtype, []) for name, dtype in dtypes.items()]
    inner = build.nested()
    carried = [inner.of(value).op("Identity").value for value in given[1:]]
    body = inner.graph("never", given, carried)
    return build.op("Loop", *map(np.array, (1, False, 0)), body=body)


def bring_weights_near(model: ir.Model) -> None:
    """Lets the convolutions in a body treat captured weights as their own.

    onnxruntime uses its blocked convolutions only for weights of the node's own graph, but holds a
    weight that is written into a body twice. So the body reads it through a Concat of one input,
    which onnxruntime folds while loading: the file and the session each hold the weight once. The
    same would double a MatMul's weight, which is packed ahead of time, so those stay as they are.

    A quantized convolution gets its integers in that way. Small scales, zero points and biases are
    copied in: integer kernels pack those too, and onnxruntime refuses a weight that a body
    transposes unless the scale is the body's own. Where only a MatMul's weight is quantized,
    onnxruntime refuses to fuse the two unless that weight is the body's own, so it moves in too.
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
                    if weight.is_initializer() and not (weight.uses() or weight.is_graph_output()):
                        assert weight.graph is not None
                        del weight.graph.initializers[name_of(weight)]


def _local(build: Builder, reader: ir.Node, position: int, weight: ir.Value) -> ir.Value | None:
    if _is_convolution_weight(reader, position):
        return build.emit("Concat", weight, name="near", axis=0)
    if (tensor := fixed_tensor(weight)) is None:
        return None
    is_parameter = position and (is_quantized(reader) or is_operator(reader, "DequantizeLinear"))
    if _is_packed_operand(reader) or (is_parameter and tensor.nbytes <= MOST_INNER_BYTES):
        return build.emit("Constant", name="near", value=tensor)
    return None


def _is_packed_operand(node: ir.Node) -> bool:
    """Whether it dequantizes the weight of a MatMul whose other operand is not quantized."""
    uses = node.outputs[0].uses() if is_operator(node, "DequantizeLinear") else ()
    products = (reader for reader, at in uses if at == 1 and is_operator(reader, "Gemm", "MatMul"))
    return not all(map(reads_dequantized, products))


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
    if (maker := value.producer()) is None or value.index() != 0:
        return False
    return is_operator(maker, *MOVING) and reads_dequantized(maker)
