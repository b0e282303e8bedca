"""Keeps onnxruntime from crashing on a dequantized value that a loop's body captures.

It carries a DequantizeLinear forwards through operators that only move data, and takes each reader
of their results for a node with that explicit input. A Sum of one input ends that walk.

Postcondition: the model, changed in place, has the same interface and the same function.
"""

import onnx_ir as ir

from lowtide.graph.onnx.operators import captured, constant_values, is_operator
from lowtide.graph.onnx.structure import FreshNames, graphs_within
from lowtide.passes.editing import redirect

_MOVING = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def shield_dequantized(model: ir.Model) -> None:
    constants, names = constant_values(model), FreshNames(model.graph)
    for graph in list(graphs_within(model.graph)):
        for node in list(graph):
            for value in captured(node):
                if value.graph is graph and value not in constants and _is_carried_to(value):
                    copy = ir.node("Sum", [value], name=names.like("shield"))
                    copy.outputs[0].name = names.like(f"{value.name}:shielded")
                    graph.insert_before(node, copy)
                    redirect(node, {value: copy.outputs[0]})


def _is_carried_to(value: ir.Value) -> bool:
    first = maker = value.producer()
    while maker is not None and is_operator(maker, *_MOVING) and maker.inputs[0] is not None:
        maker = maker.inputs[0].producer()
    is_moved = maker is not first and value.index() == 0
    return is_moved and maker is not None and is_operator(maker, "DequantizeLinear")
