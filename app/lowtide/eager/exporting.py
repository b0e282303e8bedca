"""The part of an eager graph that some values need, as an ONNX model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.version import VERSION
from lowtide.eager.graph import Graph
from lowtide.eager.nodes import CONSTANT, Slot, ancestry
from lowtide.graph.onnx.facts import Feeds
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.fresh import FreshNames


@dataclass(frozen=True)
class Exported:
    model: OnnxModel
    feeds: Feeds
    """What the model's inputs hold now."""


def exported(graph: Graph, outputs: Mapping[str, Slot], weights: Collection[Slot] = ()) -> Exported:
    """Constants and `weights` become initializers. Other variables and sources become inputs."""
    if not outputs:
        raise BadInput("There is nothing to export. Name at least one output.")
    values: dict[Slot, ir.Value] = {}
    feeds: Feeds = {}
    main = ir.Graph([], [], nodes=[], opset_imports={"": graph.opset}, name="session")
    for node in ancestry(outputs.values()):
        made = [ir.Value(name=slot.name) for slot in node.outputs]
        values.update(zip(node.outputs, made, strict=True))
        if not node.is_leaf:
            inputs = [values[slot] if slot else None for slot in node.inputs]
            main.append(ir.Node("", node.op, inputs, node.attributes, outputs=made, name=node.name))
            continue
        [slot], [value] = node.outputs, made
        _declare(value, slot, graph)
        if node.op == CONSTANT or slot in weights:
            value.const_value = ir.Tensor(slot.held(), name=slot.name)
            main.register_initializer(value)
        else:
            main.inputs.append(value)
            feeds[slot.name] = slot.held()
    for name, slot in outputs.items():
        main.outputs.append(_declare(_named(main, values, slot, name), slot, graph))
    ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", graph.opset)])
    model = ir.Model(main, ir_version=ir_version, producer_name="lowtide", producer_version=VERSION)
    return Exported(OnnxModel(model), feeds)


def _named(main: ir.Graph, values: Mapping[Slot, ir.Value], slot: Slot, name: str) -> ir.Value:
    """The slot's value under an output's name, which an inner value must give up."""
    value = values[slot]
    if value.name == name:
        return value
    if not isinstance(name, str) or not name:
        raise BadInput(f"{name!r:.80} can't be an output's name. Give text that is not empty.")
    for bearer in [each for each in values.values() if each.name == name]:
        if bearer.producer() is None:
            raise BadInput(
                f"{name} names both an output and an input or weight. Rename the output."
            )
        bearer.name = FreshNames(main).like(name)
    if value.producer() is None or value.is_graph_output():
        main.append(copy := ir.Node("", "Identity", [value]))
        value = copy.outputs[0]
    value.name = name
    return value


def _declare(value: ir.Value, slot: Slot, graph: Graph) -> ir.Value:
    if slot.fact is not None:
        value.dtype, value.shape = slot.fact.dtype, ir.Shape(slot.fact.shape)
    else:
        [array] = graph.evaluate([slot], redraw=False)
        value.dtype = ir.DataType.from_numpy(array.dtype)
        value.shape = ir.Shape([None] * array.ndim)
    return value
