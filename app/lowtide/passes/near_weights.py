"""Lets the convolutions in a body treat weights from outside it as their own.

onnxruntime uses its blocked convolutions only for weights of the node's own graph, but holds a
weight that is written into a body twice. So the body reads it through a Concat of one input, which
onnxruntime folds when it loads the model: the file and the session each hold the weight once. The
same would double a MatMul's weight, which is packed ahead of time, so those stay where they are.

A quantized weight that a body transposes becomes the body's own while onnxruntime loads the model.
It then refuses the model unless the scale is the body's too, so small scales are copied there.

Postcondition: the model, changed in place, has the same interface and the same function.
"""

import onnx_ir as ir

from lowtide.graph.onnx.operators import constant_values
from lowtide.graph.onnx.structure import FreshNames

_MOST_COPIED_BYTES = 1 << 13


def bring_weights_near(model: ir.Model) -> None:
    constants, names = constant_values(model), FreshNames(model.graph)
    for body in list(model.graph.subgraphs()):
        for node in list(body):
            for position, weight in enumerate(node.inputs):
                if not position or weight is None or weight not in constants:
                    continue
                if weight.graph is not body and (near := _stand_in(node, weight)):
                    near.name = names.like("near")
                    near.outputs[0].name = names.like(f"{weight.name}:near")
                    body.insert_before(node, near)
                    node.replace_input_with(position, near.outputs[0])


def _stand_in(reader: ir.Node, weight: ir.Value) -> ir.Node | None:
    if reader.op_type == "Conv":
        return ir.node("Concat", [weight], {"axis": 0})
    dequantizes = reader.op_type == "DequantizeLinear"
    if dequantizes and any(each.op_type == "Transpose" for each in reader.successors()):
        tensor = ir.convenience.get_const_tensor(weight)
        if tensor is not None and tensor.nbytes <= _MOST_COPIED_BYTES:
            return ir.node("Constant", [], {"value": ir.Tensor(tensor.numpy(), tensor.dtype)})
    return None
