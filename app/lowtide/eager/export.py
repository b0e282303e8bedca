"""Exports the part of an eager graph that some values need as an ONNX model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.version import VERSION
from lowtide.eager.graph import Graph
from lowtide.eager.nodes import CONSTANT, Slot, ancestry
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.runtime.ort.loader import set_own_seed


@dataclass(frozen=True)
class Exported:
    model: OnnxModel
    feeds: Feeds
    """What the model's inputs hold now."""


def exported(graph: Graph, outputs: Mapping[str, Slot]) -> Exported:
    """A model whose random operators behave in a runtime as they do in the session."""
    export = as_model(graph, outputs)
    main = export.model.ir.graph
    _separate_seeds(main)
    names = FreshNames(main)
    for node in [each for each in main if each.op_type == "Bernoulli"]:
        _expand_bernoulli(main, node, names)
    return export


def as_model(graph: Graph, outputs: Mapping[str, Slot], weights: Collection[Slot] = ()) -> Exported:
    """Copy each node. Constants and `weights` become initializers, and other leaves inputs."""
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


def _separate_seeds(main: ir.Graph) -> None:
    """Nodes that share a seed draw apart in a session, but would draw alike in a runtime."""
    taken: set[float] = set()
    for node in main:
        if (seed := node.attributes.get("seed")) is None:
            continue
        if seed.value in taken:
            set_own_seed(node, seed.value)
        taken.add(seed.value)


def _expand_bernoulli(main: ir.Graph, node: ir.Node, names: FreshNames) -> None:
    """onnxruntime merges two Bernoulli nodes on one input, and draws 1 with probability 1 - p."""
    chance, seed, dtype = node.inputs[0], node.attributes.get("seed"), node.attributes.get("dtype")

    def step(op: str, inputs: list[ir.Value | None], *attributes: ir.Attr) -> ir.Node:
        name = names.like(f"{node.name}/{op}")
        return ir.Node("", op, inputs, attributes, outputs=[ir.Value(name=name)], name=name)

    draw = step("RandomUniformLike", [chance], *filter(None, [seed]))
    hit = step("Less", [draw.outputs[0], chance])
    cast = (
        step("CastLike", [hit.outputs[0], chance])
        if dtype is None
        else step("Cast", [hit.outputs[0]], ir.AttrInt64("to", dtype.as_int()))
    )
    ir.convenience.replace_nodes_and_values(
        main, node, [node], [draw, hit, cast], node.outputs, cast.outputs
    )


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
    if slot.info is not None:
        value.dtype, value.shape = slot.info.dtype, ir.Shape(slot.info.shape)
    else:
        [array] = graph.evaluate([slot], redraw=False)
        value.dtype = ir.DataType.from_numpy(array.dtype)
        value.shape = ir.Shape([None] * array.ndim)
    return value
