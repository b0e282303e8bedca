"""Puts each mapped weight where its readers need it. It comes after every other rewrite.

Optimizers look only at the weights of a node's own graph. A mapped weight costs nothing to list
again, so a body gets its own. The exception is a kernel that packs, in a body of the main graph: it
finds the weight there, and onnxruntime unmaps only the main graph's weights once they are packed.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache, partial

import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import (
    FreshNames,
    bodies,
    graphs_within,
    is_weight,
    name_of,
    values_of,
)
from lowtide.graph.onnx.traits import PACKED_INPUTS
from lowtide.graph.onnx.writer import is_external
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.captures import opaque_zero
from lowtide.passes.edits import bypass

Use = tuple[str, str]
"""A weight's name, and the operator that reads it. Rewrites keep both, unlike a node's name."""


@dataclass(frozen=True)
class WeightLayout:
    opaque: frozenset[Use] = frozenset()
    overhead: float = 0.0
    """What the opaque uses add to the latency, by an estimate."""

    def __call__(self, model: OnnxModel) -> OnnxModel:
        model = clone_model(model)
        graph = model.ir.graph
        build = TermBuilder(FreshNames(graph), opset_of(model), prefix="opaque/")
        for node in [each for each in graph.all_nodes() if _only_hands_on(each)]:
            bypass(node, [each for each in node.inputs if each])
        outer_bodies = {body for node in graph for body in bodies(node)}
        zero = cache(partial(opaque_zero, build))
        for weight in mapped_weights(graph):
            self._hide(weight, zero)
            _list_in_bodies(weight, outer_bodies, build.names)
        if build.nodes:
            build.insert_before(graph[0])
        return model

    def _hide(self, weight: ir.Value, zero: Callable[[], Term]) -> None:
        """Behind a Reshape that is not folded. Two in a row would be merged, and then be."""
        for node, position in weight.uses():
            if (weight.name, node.op_type) not in self.opaque:
                continue
            if is_operator(node, "Reshape") and (shape := node.inputs[1]):
                build = zero().build.nested()
                node.replace_input_with(1, (build.of(shape) + zero()).value)
                build.insert_before(node)
            else:
                node.replace_input_with(position, _unchanged(weight, zero()))


def _unchanged(weight: ir.Value, zero: Term) -> ir.Value:
    """A 0 in a Reshape's shape keeps that size. Declaring the result keeps later sizes known."""
    tensor = weight.const_value
    assert tensor is not None
    hidden = zero.build.of(weight).op("Reshape", zero.op("Expand", [len(tensor.shape)])).value
    hidden.type, hidden.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    return hidden


def is_mapped(value: ir.Value | None) -> bool:
    tensor = value.const_value if value and is_weight(value) else None
    return tensor is not None and is_external(tensor)


def mapped_weights(graph: ir.Graph) -> list[ir.Value]:
    return list(filter(is_mapped, graph.initializers.values()))


def stored_names(model: ir.Model) -> set[str]:
    """Of the constants that a data file would hold."""
    values = (value for graph in graphs_within(model.graph) for value in values_of(graph))
    tensors = ((value, ir.convenience.get_const_tensor(value)) for value in values)
    return {name_of(value) for value, each in tensors if each is not None and is_external(each)}


def _only_hands_on(node: ir.Node) -> bool:
    """`bring_weights_near` writes these, and onnxruntime would fold each into a copy."""
    is_copy = is_operator(node, "Concat") and len(node.inputs) == 1
    return is_copy and is_mapped(node.inputs[0]) and not node.outputs[0].is_graph_output()


def _list_in_bodies(weight: ir.Value, outer_bodies: Set[ir.Graph], names: FreshNames) -> None:
    owner, near = weight.graph, dict[ir.Graph, ir.Value]()
    for node, position in weight.uses():
        is_found = node.graph in outer_bodies and position in PACKED_INPUTS.get(node.op_type, ())
        if isinstance(body := node.graph, ir.Graph) and body is not owner and not is_found:
            if body not in near:
                near[body] = ir.val(
                    names.like(f"{weight.name}:near"), const_value=weight.const_value
                )
                body.register_initializer(near[body])
            node.replace_input_with(position, near[body])
    if owner and not weight.uses() and not weight.is_graph_output():
        del owner.initializers[name_of(weight)]
