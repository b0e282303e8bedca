"""Gradients: the backward pass of the exported graph, recorded back into the eager one."""

from collections.abc import Container, Mapping, Sequence

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.eager.arrays import info_of
from lowtide.eager.export import as_model
from lowtide.eager.graph import Graph
from lowtide.eager.nodes import Slot, ancestry
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import GRADIENT_SUFFIX, LEAST_OPSET, with_gradients


def record_gradients(graph: Graph, loss: Slot, weights: Sequence[Slot]) -> list[Slot]:
    """The forward nodes are inserted again, which finds those that exist. Random ones are reused.

    Nothing runs but what it takes to learn a shape that depends on contents.
    """
    nodes = ancestry([loss])
    leaves = {node.name: node.outputs[0] for node in nodes if node.is_leaf}
    known = _env(graph, [slot for node in nodes for slot in node.outputs])
    _check(loss, weights, known)
    forward = as_model(graph, {loss.name: loss}, weights)
    names = list(dict.fromkeys(weight.name for weight in weights))
    env = infer_shapes(forward.model.ir, {name: known[name] for name in forward.feeds}, known)
    joint = with_gradients(forward.model, env, loss.name, names, None).ir.graph
    with graph.undoing_on_error():
        try:
            slots = _recorded(graph, joint, leaves, known)
        except BadInput as error:
            if graph.opset >= LEAST_OPSET:
                raise
            raise BadInput(
                f"These gradients need opset {LEAST_OPSET}, and the session has {graph.opset}. "
                "Start one with a later opset."
            ) from error
    return [slots[weight.name + GRADIENT_SUFFIX] for weight in weights]


def _env(graph: Graph, slots: Sequence[Slot]) -> dict[str, TensorInfo]:
    unsized = [slot for slot in slots if slot.info is None]
    arrays = dict(zip(unsized, graph.evaluate(unsized, redraw=False), strict=True))
    return {slot.name: slot.info or info_of(arrays[slot], with_data=False) for slot in slots}


def _check(loss: Slot, weights: Sequence[Slot], known: Mapping[str, TensorInfo]) -> None:
    if (info := known[loss.name]).elements != 1 or not info.dtype.is_floating_point():
        raise BadInput(
            f"{loss.name} is {info.form}, and a gradient needs one float. "
            "Make it one, as with ReduceMean or Cast."
        )
    if not weights:
        raise BadInput(f"Name at least one variable to differentiate {loss.name} by.")
    for weight in weights:
        if not weight.node.is_leaf:
            raise BadInput(f"{weight.name} is an operator's result. Differentiate by a variable.")
        if weight.name not in known:
            raise BadInput(f"{loss.name} does not depend on {weight.name}. Leave that one out.")
        if not (info := known[weight.name]).dtype.is_floating_point():
            raise BadInput(
                f"{weight.name} is {info.form}, and only floats have gradients. "
                "Insert it as floats, or leave it out."
            )


def _recorded(
    graph: Graph, joint: ir.Graph, leaves: dict[str, Slot], forward: Container[str]
) -> dict[str, Slot]:
    slots = dict(leaves)
    for name, value in joint.initializers.items():
        if name not in slots and value.const_value is not None:
            slots[name] = graph.constant(value.const_value.numpy())
    for node in joint:
        name = name_of(node.outputs[0])
        made: Sequence[Slot]
        if name in forward and graph.slots[name].node.mutable:
            made = graph.slots[name].node.outputs
        elif name not in forward and node.op_type == "Constant":
            # A recorded Constant would be freed, and run again at every step of training.
            made = [graph.constant(node.attributes["value"].as_tensor().numpy())]
        else:
            inputs = [slots[name_of(value)] if value else None for value in node.inputs]
            attributes = {key: attribute.value for key, attribute in node.attributes.items()}
            count = len(node.outputs)
            made = graph.insert(
                node.op_type, inputs, attributes, outputs=count, record=True
            ).outputs
        slots.update(zip(map(name_of, node.outputs), made, strict=False))
    return slots
