"""Gradients: the backward pass of the exported graph, recorded back into the eager one."""

from collections.abc import Sequence

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.eager.arrays import fact_of
from lowtide.eager.exporting import exported
from lowtide.eager.graph import Graph
from lowtide.eager.nodes import Slot, ancestry
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.gradient import with_gradients


def record_gradients(graph: Graph, loss: Slot, weights: Sequence[Slot]) -> list[Slot]:
    """Nothing runs. The forward nodes are inserted again, which finds those that exist."""
    leaves = {node.name: node.outputs[0] for node in ancestry([loss]) if node.is_leaf}
    _check(loss, weights, set(leaves.values()))
    forward = exported(graph, {loss.name: loss}, weights)
    fed = {name: fact_of(array, with_data=False) for name, array in forward.feeds.items()}
    names = list(dict.fromkeys(weight.name for weight in weights))
    facts = infer_facts(forward.model.ir, fed)
    joint = with_gradients(forward.model, facts, loss.name, names, None).ir.graph
    with graph.undoing_on_error():
        slots = _recorded(graph, joint, leaves)
    return [slots[f"{weight.name}.grad"] for weight in weights]


def _check(loss: Slot, weights: Sequence[Slot], leaves: set[Slot]) -> None:
    if not weights:
        raise BadInput(f"Name at least one variable to differentiate {loss.name} by.")
    for weight in weights:
        if not weight.node.is_leaf:
            raise BadInput(f"{weight.name} is an operator's result. Differentiate by a variable.")
        if weight not in leaves:
            raise BadInput(f"{loss.name} does not depend on {weight.name}. Leave that one out.")


def _recorded(graph: Graph, joint: ir.Graph, leaves: dict[str, Slot]) -> dict[str, Slot]:
    slots = dict(leaves)
    for name, value in joint.initializers.items():
        if name not in slots and value.const_value is not None:
            slots[name] = graph.constant(value.const_value.numpy())
    for node in joint:
        inputs = [slots[name_of(value)] if value else None for value in node.inputs]
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        count = len(node.outputs)
        made = graph.insert(node.op_type, inputs, attributes, outputs=count, record=True)
        slots.update(zip(map(name_of, node.outputs), made.outputs, strict=False))
    return slots
