"""Refuse a Loop that can be seen never to end, which a run would only find out by timing out."""

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.structure import bodies


def refuse_endless_loops(graph: ir.Graph) -> None:
    """Only among the graph's own nodes: a loop in a body may never be reached."""
    for node in graph:
        if node.op_type == "Loop" and is_standard(node) and _never_ends(node):
            raise BadInput(
                f"Loop {node.name} never ends: it has no trip count, and its condition is always "
                "true. Give it a trip count, or a condition that its body changes."
            )


def _never_ends(loop: ir.Node) -> bool:
    most_trips, first_condition, *_ = (*loop.inputs, None, None)
    if most_trips is not None or not (first_condition is None or _is_true(first_condition)):
        return False
    return any(_stays_true(body) for body in bodies(loop) if body.outputs)


def _stays_true(body: ir.Graph) -> bool:
    condition = _source(body.outputs[0])
    return condition in body.inputs[1:2] or _is_true(condition)


def _is_true(value: ir.Value) -> bool:
    source = _source(value)
    tensor = None if source.is_graph_input() else ir.convenience.get_const_tensor(source)
    return tensor is not None and tensor.dtype == ir.DataType.BOOL and bool(tensor.numpy().all())


def _source(value: ir.Value) -> ir.Value:
    """The value before any Identity nodes."""
    while (node := value.producer()) and node.op_type == "Identity" and is_standard(node):
        if (given := next(iter(node.inputs), None)) is None:
            break
        value = given
    return value
