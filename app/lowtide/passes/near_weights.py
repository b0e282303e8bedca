"""Lets the convolutions in a body treat weights from outside it as their own.

onnxruntime uses its blocked convolutions only for weights of the node's own graph, but holds a
weight that is written into a body twice. So the body reads it through a Concat of one input, which
onnxruntime folds when it loads the model: the file and the session each hold the weight once. The
same would double a MatMul's weight, which is packed ahead of time, so those stay where they are.

Postcondition: the model, changed in place, has the same interface and the same function.
"""

import onnx_ir as ir

from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.fresh import FreshNames


def bring_weights_near(model: ir.Model) -> None:
    constants, names = constant_values(model), FreshNames(model.graph)
    for body in list(model.graph.subgraphs()):
        for node in [node for node in body if node.op_type == "Conv"]:
            for position, weight in enumerate(node.inputs):
                if position and weight and weight in constants and weight.graph is not body:
                    near = ir.node("Concat", [weight], {"axis": 0}, name=names.like("near"))
                    near.outputs[0].name = names.like(f"{weight.name}:near")
                    body.insert_before(node, near)
                    node.replace_input_with(position, near.outputs[0])
