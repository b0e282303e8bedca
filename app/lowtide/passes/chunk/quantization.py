"""Lets loops cut a quantized model without changing a bit of its answers."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import fixed_tensor, is_elementwise, is_operator
from lowtide.graph.onnx.quantization import data_readers, source_of
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.tensor_info import Array
from lowtide.graph.onnx.traits import Trait, has_trait
from lowtide.passes.builder import Builder
from lowtide.passes.chunk.builder import SizedBuilder
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Extent, Tensor
from lowtide.passes.edits import drop_unused
from lowtide.solvers.walks import post_order

_CONTRACTED_AXIS = {"ConvInteger": 1, "MatMulInteger": -1}

_LEAST_SHARE = 1 / 4
"""A smaller tensor takes no more bytes as floats than the largest one does as integers."""

_EXTREMES = ("ReduceMin", "ReduceMax")

_BLOCKS = 4
_VECTOR_COLUMNS = 16
"""Blocks are multiples of this, so that a kernel treats each column as it did in the whole."""

_ZERO_POINT = 2


def decompose_dynamic_quantization(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Takes the range apart from the rounding, so that each can have a loop of its own."""
    return _quantized_together(build, op, [op.input(0)])


def quantize_in_blocks(build: SizedBuilder, op: Op) -> dict[ir.Value, ir.Value]:
    """Makes a product and its activation in blocks of columns, and joins those as integers.

    The blocks all wait for their range, but the product is never whole beside them. Unlike two
    loops, this computes nothing twice and copies no floats.
    """
    nodes, width = made_by_columns(op), op.shape()[-1].size
    step = width // _BLOCKS
    blocks = [_block(build, nodes, width, slice(at, at + step)) for at in range(0, width, step)]
    return _quantized_together(build, op, blocks)


def _quantized_together(
    build: SizedBuilder, op: Op, parts: list[ir.Value]
) -> dict[ir.Value, ir.Value]:
    """The operator's results, for an input that lies in `parts` along the range's axis.

    The operator itself still makes the scale and the zero point, from each row's least and greatest
    entry. Those have the range of the whole, so no formula of the runtime's is repeated here.
    """
    axis, whole = range_axis(op), build.sizes[op.input(0)]
    ends = [
        build.with_axes(op_type, part, [axis], whole.along(axis, ONE))
        for part in parts
        for op_type in _EXTREMES
    ]
    extremes = build.op("Concat", *ends, like=whole.along(axis, Extent.of(len(ends))), axis=axis)
    _, scale, zero_point = build.copy(op.node, [extremes]).outputs
    like = Tensor(ir.DataType.UINT8, whole.shape)
    rounded = [build.op("QuantizeLinear", part, scale, zero_point, like=like) for part in parts]
    joined = build.op("Concat", *rounded, like=like, axis=axis) if parts[1:] else rounded[0]
    return dict(zip(op.node.outputs, (joined, scale, zero_point), strict=True))


def made_by_columns(op: Op) -> list[ir.Node]:
    """In order, the products with a weight and the elementwise nodes that make the input."""
    columns = op.shape()[range_axis(op)]
    require(range_axis(op) == len(op.shape()) - 1 and columns.fixed)
    require(columns.size % (_BLOCKS * _VECTOR_COLUMNS) == 0)

    def sources(node: ir.Node) -> list[ir.Node]:
        is_product = is_operator(node, "MatMulInteger")
        require(is_product or is_elementwise(node) or has_trait(node, Trait.BIASED_ACTIVATION))
        own = Op(node, op.sizes, op.opset)
        require(not is_product or len(own.shape(1)) == 2)
        widths = {at: own.shape(at)[-1] for at in _by_column(node) if own.shape(at)}
        require(all(each.fixed and each.size in (1, columns.size) for each in widths.values()))
        cut = (own.input(at) for at, each in widths.items() if not each.is_one)
        makers = [value.producer() for value in cut if fixed_tensor(value) is None]
        require(all(makers) and not (is_product and makers))
        return list(filter(None, makers))

    require(last := source_of(op.node))
    nodes = list(post_order([last] if last else [], sources))
    readers = {reader for node in nodes for reader in node.successors()}
    require(readers <= {*nodes, op.node} and not any(n.outputs[0].is_graph_output() for n in nodes))
    return nodes


def _by_column(node: ir.Node) -> list[int]:
    """The inputs whose last axis goes with the result's."""
    given = [at for at, value in enumerate(node.inputs) if value is not None]
    return [at for at in given if at % 2] if is_operator(node, "MatMulInteger") else given


def _block(build: SizedBuilder, nodes: list[ir.Node], width: int, columns: slice) -> ir.Value:
    """These columns of the last node's result."""
    made: dict[ir.Value | None, ir.Value] = {}
    for node in nodes:
        inputs = [made.get(value, value) for value in node.inputs]
        for at in _by_column(node):
            value = node.inputs[at]
            if value and (weight := fixed_tensor(value)) and weight.shape.numpy()[-1:] == (width,):
                inputs[at] = _own_weight(build, value, weight.numpy()[..., columns])
            elif value not in made and (scales := _product_of_scales(node, at)):
                inputs[at] = _scales_by_column(build, scales, columns.stop - columns.start)
        made[node.outputs[0]] = result = build.copy(node, inputs).outputs[0]
    return result


def _product_of_scales(node: ir.Node, position: int) -> ir.Node | None:
    """If the node scales a product: the Mul that makes this input from its operands' scales."""
    maker = value.producer() if (value := node.inputs[position]) else None
    scales = is_operator(node, "Mul") and any(is_operator(n, "Cast") for n in node.predecessors())
    return maker if scales and maker and is_operator(maker, "Mul") else None


def _scales_by_column(build: SizedBuilder, scales: ir.Node, count: int) -> ir.Value:
    """A block's own Mul of them. onnxruntime merges equal ones, and fuses none that is shared."""
    inputs = [
        _own_weight(build, value, np.repeat(weight.numpy(), count))
        if value and (weight := fixed_tensor(value)) and weight.shape.numpy() in ((), (1,))
        else value
        for value in scales.inputs
    ]
    return build.copy(scales, inputs).outputs[0]


def _own_weight(build: SizedBuilder, beside: ir.Value, data: Array) -> ir.Value:
    """An initializer, so that it can be mapped and packed as any other."""
    assert beside.graph is not None
    name = build.names.like(f"{beside.name}:columns")
    weight = ir.val(name, const_value=ir.tensor(np.ascontiguousarray(data)))
    beside.graph.register_initializer(weight)
    return weight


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
    """If the node joins the extremes of a decomposed quantization, the nodes that take them."""
    ends = list(node.predecessors()) if node and is_operator(node, "Concat") else []
    return ends if tuple(each.op_type for each in ends) == _EXTREMES * (len(ends) // 2) else []


def first_passes(nodes: list[ir.Node], *, in_blocks: bool = False) -> list[ir.Node]:
    """The reductions of each decomposed quantization that has both its passes among the nodes."""
    ranges = (source_of(node) for node in nodes if is_operator(node, "DynamicQuantizeLinear"))
    found = (each for each in map(range_reductions, ranges) if (len(each) > 2) == in_blocks)
    return [reduction for reductions in found for reduction in reductions]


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
