"""The zero that onnxruntime knows nothing of, and the shapes that are hidden behind it."""

from collections.abc import Set

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_operator
from lowtide.passes.gates import resize_sizes
from lowtide.passes.terms import Term, Writer


def opaque_zero(writer: Writer) -> Term:
    dtypes = {"trip": ir.DataType.INT64, "again": ir.DataType.BOOL, "zero": ir.DataType.INT64}
    given = [ir.val(writer.names.like(name), dtype, []) for name, dtype in dtypes.items()]
    inner = writer.apart()
    carried = [inner.of(value).op("Identity").value for value in given[1:]]
    body = ir.Graph(given, carried, nodes=inner.nodes, name=writer.names.like("once"))
    return writer.op("Loop", *map(np.array, (1, True, 0)), body=body)


def capture(body: ir.Graph, zero: Term) -> None:
    """Reading it is enough to turn off the body's memory pattern."""
    writer = zero.writer.apart()
    writer.op("Neg", zero)
    body.extend(writer.nodes)


def hide_reshaped(branch: ir.Graph, zero: Term, constants: Set[ir.Value]) -> None:
    """Once declared shapes are gone, every known one comes from a Reshape's or an input's."""
    for node in list(branch):
        for value in node.outputs:
            value.shape = value.shape if value.is_graph_output() else None
        reshapes = is_operator(node, "Reshape") and node.inputs[0] not in constants
        if reshapes and (shape := node.inputs[1]):
            writer = zero.writer.apart()
            node.replace_input_with(1, (writer.of(shape) + zero).value)
            branch.insert_before(node, writer.nodes)


def hide_inputs(branch: ir.Graph, zero: Term, inputs: list[ir.Value], before: ir.Node) -> None:
    for value in inputs:
        uses = [use for use in value.uses() if use.node.op_type not in ("Shape", "ZipMap")]
        if uses and isinstance(value.type, ir.TensorType) and len(value.shape or ()) > 1:
            given = zero.writer.apart().of(value)
            hidden = given.reshaped(given.op("Shape") + zero)
            branch.insert_before(before, given.writer.nodes)
            for node, position in uses:
                node.replace_input_with(position, hidden.value)


def hide_resized(branch: ir.Graph, zero: Term, constants: Set[ir.Value]) -> None:
    """onnxruntime refuses a Resize if it knows the rank of its data but not its sizes' length."""
    for node, sizes in resize_sizes(branch):
        if sizes not in constants and (data := node.inputs[0]) and node.graph is not None:
            given = zero.writer.apart().of(data)
            node.replace_input_with(0, given.reshaped(given.op("Shape") + zero).value)
            node.graph.insert_before(node, given.writer.nodes)
