"""Makes onnxruntime free each tensor after its last reader, with no session option to set.

By default it holds two to four times the live bytes, for two reasons:

- From the second run on it allocates one block for all tensors, beside what the first run took.
  It skips that for a body that captures a value of unknown rank. So the model's nodes move into a
  branch of an If that is always taken, and each loop's body captures such a value too.
- It keeps a dead tensor's buffer for the next tensor that it knows will have the same shape. So,
  with `hide_shapes`, shapes pass through that same value and can't be inferred.

The value is a zero out of a one-trip Loop, which onnxruntime neither folds nor gives a shape.
Postcondition: the same interface and the same function. Large weights stay outside the If, where
they are held once.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.contract.wording import listing
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.conversion import BROADCASTING_OPSET, opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.structure import real_inputs
from lowtide.passes.near_weights import bring_weights_near

_INSIDE_BYTES = 1 << 13
"""Weights up to this size move into the branch, where the runtime's fusions look for them."""

_IF_GIVES_SEQUENCES_OPSET = 13


def release_obstacle(model: OnnxModel) -> str | None:
    """Why the model can't be wrapped, if it can't."""
    constants = constant_values(model.ir)
    graph = model.ir.graph
    closing = _closing_nodes(graph)
    made = [value for value in graph.outputs if value.producer() and value not in constants]
    if not made:
        return "No output is computed from the model's inputs."
    if (opset := opset_of(model)) < BROADCASTING_OPSET:
        return f"It needs opset {BROADCASTING_OPSET} or later."
    kinds = (
        (ir.TensorType, ir.SequenceType) if opset >= _IF_GIVES_SEQUENCES_OPSET else ir.TensorType
    )
    inside = (value for value in made if value.producer() not in closing)
    if others := [str(value.name) for value in inside if not isinstance(value.type, kinds)]:
        return f"It needs outputs that are declared as tensors, unlike {listing(others)}."
    return None


def release(model: OnnxModel, *, hide_shapes: bool) -> OnnxModel:
    model = clone_model(model)
    graph, constants = model.ir.graph, constant_values(model.ir)
    staying = _preparing_weights(graph, constants)
    closing = [node for node in _closing_nodes(graph) if node not in staying]
    own_nodes = [node for node in graph if node not in staying and node not in closing]
    loop_bodies = list(graph.subgraphs())
    outer = _Writer(FreshNames(graph), graph)
    graph.remove([*own_nodes, *closing])
    branch = outer.within("model")
    branch.graph.extend(own_nodes)
    zero = _opaque_zero(outer)
    for body in loop_bodies:
        _Writer(outer.names, body).add("Neg", zero)
    _move_weights(graph, branch)
    if hide_shapes:
        _hide_shapes(branch, zero, real_inputs(model.ir), constants)
    _wrap(outer, branch, zero, closing)
    bring_weights_near(model.ir)
    return model


@dataclass(frozen=True)
class _Writer:
    names: FreshNames
    graph: ir.Graph

    def within(self, name: str, *inputs: ir.Value) -> "_Writer":
        return _Writer(self.names, ir.Graph(inputs, [], nodes=[], name=self.names.like(name)))

    def add(
        self, op_type: str, *inputs: ir.Value, before: ir.Node | None = None, **attributes: Any
    ) -> ir.Value:
        node = ir.node(op_type, inputs, attributes, name=self.names.like(f"release/{op_type}"))
        node.outputs[0].name = self.names.like(f"{node.name}:0")
        if before:
            self.graph.insert_before(before, node)
        else:
            self.graph.append(node)
        return node.outputs[0]

    def constant(self, value: object, before: ir.Node | None = None) -> ir.Value:
        return self.add("Constant", before=before, value=ir.tensor(np.array(value)))


def _closing_nodes(graph: ir.Graph) -> list[ir.Node]:
    """A ZipMap at the end, and Identity nodes behind it. They follow the If, which gives no map."""
    found: list[ir.Node] = []
    for node in graph:
        if node.op_type == "ZipMap" or (
            node.op_type == "Identity" and any(each in found for each in node.predecessors())
        ):
            found.append(node)
    return found if all(each in found for node in found for each in node.successors()) else []


def _preparing_weights(graph: ir.Graph, constants: Set[ir.Value]) -> set[ir.Node]:
    """The nodes that make a large weight out of another, such as a tied embedding's transpose, and
    what they read. Folded inside the If, the result would be held twice."""
    large = {value for value in graph.initializers.values() if _is_large(value)}
    staying: set[ir.Node] = set()
    for node in graph:
        folds = constants >= set(node.outputs) and node.op_type != "DequantizeLinear"
        if folds and (large.intersection(node.inputs) or any(map(_is_large, node.outputs))):
            large.update(node.outputs)
            staying.add(node)
    for node in reversed(graph):
        if node in staying:
            staying.update(node.predecessors())
    return staying


def _is_large(value: ir.Value) -> bool:
    tensor = ir.convenience.get_const_tensor(value)
    return tensor is not None and tensor.nbytes > _INSIDE_BYTES


def _opaque_zero(outer: _Writer) -> ir.Value:
    kinds = {"trip": ir.DataType.INT64, "again": ir.DataType.BOOL, "zero": ir.DataType.INT64}
    given = [ir.val(outer.names.like(name), dtype, []) for name, dtype in kinds.items()]
    body = outer.within("once", *given)
    body.graph.outputs.extend(body.add("Identity", value) for value in given[1:])
    return outer.add("Loop", *map(outer.constant, (1, True, 0)), body=body.graph)


def _move_weights(graph: ir.Graph, branch: _Writer) -> None:
    for name, weight in list(graph.initializers.items()):
        is_interface = weight.is_graph_input() or weight.is_graph_output()
        read_outside = any(reader.graph is graph for reader in weight.consumers())
        if not (_is_large(weight) or is_interface or read_outside):
            branch.graph.register_initializer(graph.initializers.pop(name))


def _hide_shapes(
    branch: _Writer, zero: ir.Value, inputs: list[ir.Value], constants: Set[ir.Value]
) -> None:
    """Every known shape comes from an input's or a Reshape's."""
    nodes = list(branch.graph)
    for node in nodes:
        for value in node.outputs:
            value.shape = value.shape if value.is_graph_output() else None
        is_reshape = node.op_type == "Reshape" and is_standard(node)
        if is_reshape and node.inputs[0] not in constants and (shape := node.inputs[1]):
            node.replace_input_with(1, branch.add("Add", shape, zero, before=node))
    for value in inputs:
        uses = [use for use in value.uses() if use.node.op_type not in ("Shape", "ZipMap")]
        if uses and isinstance(value.type, ir.TensorType) and value.shape and len(value.shape) > 1:
            known = branch.add("Shape", value, before=nodes[0])
            shape = branch.add("Add", known, zero, before=nodes[0])
            hidden = branch.add("Reshape", value, shape, before=nodes[0])
            for node, position in uses:
                node.replace_input_with(position, hidden)


def _wrap(outer: _Writer, branch: _Writer, zero: ir.Value, closing: list[ir.Node]) -> None:
    graph, never = outer.graph, outer.within("never")
    listed = list(graph.outputs)
    inside = {value for node in branch.graph for value in node.outputs}
    zipped = [value for node in closing for value in node.inputs if value in inside]
    for value in zipped:
        value.type = ir.TensorType(ir.DataType.FLOAT)
    made = list(dict.fromkeys(value for value in (*listed, *zipped) if value in inside))
    results = {
        value: ir.Value(
            name=value.name,
            type=value.type,
            shape=value.shape,
            doc_string=value.doc_string,
            metadata_props=value.metadata_props,
        )
        for value in made
    }
    graph.outputs.clear()
    for value in made:
        value.name, value.shape = outer.names.like(f"{value.name}:inside"), None
        branch.graph.outputs.append(value)
        never.graph.outputs.append(
            never.add("SequenceEmpty", dtype=value.dtype)
            if isinstance(value.type, ir.SequenceType)
            else never.add("Cast", zero, to=value.dtype)
        )
    always = outer.add("Equal", zero, outer.constant(0))
    branches = {"then_branch": branch.graph, "else_branch": never.graph}
    name = outer.names.like("release/If")
    graph.append(ir.node("If", [always], branches, outputs=list(results.values()), name=name))
    for node in closing:
        graph.append(node)
        if (scores := node.inputs[0]) in results:
            node.replace_input_with(0, results[scores])
    graph.outputs.extend(results.get(value, value) for value in listed)
