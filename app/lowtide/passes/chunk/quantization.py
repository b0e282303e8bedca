"""Lets loops cut a quantized model without changing a bit of its answers."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import fixed_tensor, is_operator
from lowtide.graph.onnx.quantization import data_readers, source_of
from lowtide.graph.onnx.structure import FreshNames
from lowtide.passes.builder import Builder
from lowtide.passes.chunk.builder import SizedBuilder
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor
from lowtide.passes.edits import drop_unused

_CONTRACTED_AXIS = {"ConvInteger": 1, "MatMulInteger": -1}

_LEAST_SHARE = 1 / 4
"""A smaller tensor takes no more bytes as floats than the largest one does as integers."""

_ZERO_POINT = 2


def decompose_dynamic_quantization(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Takes the range apart from the rounding, so that each can have a loop of its own.

    The operator itself still makes the scale and the zero point, from each row's least and greatest
    entry. Those have the range of the whole, so no formula of the runtime's is repeated here.
    """
    x, axis = op.input(0), range_axis(op)
    whole = build.sizes[x]
    ends = [
        build.with_axes(op_type, x, [axis], whole.along(axis, ONE))
        for op_type in ("ReduceMin", "ReduceMax")
    ]
    extremes = build.op("Concat", *ends, like=whole.along(axis, Extent.of(2)), axis=axis)
    _, scale, zero_point = build.copy(op.node, [extremes]).outputs
    like = Tensor(ir.DataType.UINT8, whole.shape)
    rounded = build.op("QuantizeLinear", x, scale, zero_point, like=like)
    return dict(zip(op.node.outputs, (rounded, scale, zero_point), strict=True))


def range_axis(op: Op) -> int:
    """The axis that a product with a weight contracts. No loop cuts it, and it is never empty."""
    node = op.node
    others = (each for each in node.graph or () if is_operator(each, node.op_type))
    largest_bytes = max(op.sizes.activation_bytes(each.outputs[0]) for each in others)
    require(op.sizes.activation_bytes(node.outputs[0]) > _LEAST_SHARE * largest_bytes)
    axes = [
        _CONTRACTED_AXIS[reader.op_type]
        for reader, position in node.outputs[0].uses()
        if is_operator(reader, *_CONTRACTED_AXIS) and position == 0
        if (weight := op.sizes.get(reader.inputs[1])) and weight.constant and weight.nbytes
    ]
    require(axes and len(op.shape()) > 1)
    return axes[0] % len(op.shape())


def range_reductions(node: ir.Node | None) -> list[ir.Node]:
    """If the node joins the extremes of a decomposed quantization, the two nodes that take them."""
    ends = list(node.predecessors()) if node and is_operator(node, "Concat") else []
    return ends if [each.op_type for each in ends] == ["ReduceMin", "ReduceMax"] else []


def first_passes(nodes: list[ir.Node]) -> list[ir.Node]:
    """The reductions of each decomposed quantization that has both its passes among the nodes."""
    ranges = (source_of(node) for node in nodes if is_operator(node, "DynamicQuantizeLinear"))
    return [reduction for extremes in ranges for reduction in range_reductions(extremes)]


def with_unsigned_pairs(model: OnnxModel) -> OnnxModel:
    """Shifts to uint8 each int8 tensor that onnxruntime would shift. The function is the same.

    On x86 it has integer kernels only for uint8. It converts a QuantizeLinear that has one
    DequantizeLinear with one reader, but can't once a slice or a loop's edge lies between the two.
    """
    if not any(_signed_pairs(model.ir)):
        return model
    model = clone_model(model)
    build = Builder(FreshNames(model.ir.graph))
    for quantize, dequantize, zero_point in list(_signed_pairs(model.ir)):
        own = build.nested()
        shifted = own.constant((zero_point.numpy().astype(np.int16) + 128).astype(np.uint8))
        own.insert_before(quantize)
        quantize.attributes.pop("output_dtype", None)
        quantize.outputs[0].dtype = ir.DataType.UINT8
        for node in (quantize, dequantize):
            node.replace_input_with(_ZERO_POINT, shifted)
    drop_unused(model.ir.graph)
    return model


def keep_signed(model: ir.Model) -> None:
    """Parts the pairs that onnxruntime would shift only because loops took their other readers."""
    build = Builder(FreshNames(model.graph))
    for quantize, dequantize, _ in list(_signed_pairs(model)):
        parted = build.emit("Concat", quantize.outputs[0], name="signed", axis=0)
        build.insert_before(dequantize)
        dequantize.replace_input_with(0, parted)


def _signed_pairs(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Node, ir.TensorProtocol]]:
    for node in model.graph.all_nodes():
        if not is_operator(node, "QuantizeLinear") or node.outputs[0].is_graph_output():
            continue
        match node.successors():
            case [reader] if is_operator(reader, "DequantizeLinear") and reader.graph is node.graph:
                own, other = map(_signed_zero_point, (node, reader))
                uses = len(data_readers(reader)) + reader.outputs[0].is_graph_output()
                if own and other and own.tobytes() == other.tobytes() and uses == 1:
                    yield node, reader, own


def _signed_zero_point(node: ir.Node) -> ir.TensorProtocol | None:
    given = node.inputs[_ZERO_POINT] if len(node.inputs) > _ZERO_POINT else None
    tensor = given and fixed_tensor(given)
    return tensor if tensor and tensor.dtype == ir.DataType.INT8 and tensor.size == 1 else None
