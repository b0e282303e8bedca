"""Lets each mapped weight be read where it lies. It comes after every other rewrite.

Weights stay in the main graph. onnxruntime would map a body's own too, but then refuses a data file
that is a link, as it is in a Hugging Face cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import (
    FreshNames,
    graphs_within,
    is_weight,
    name_of,
    values_of,
)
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
        for node in list(filter(self._is_needless_copy, graph.all_nodes())):
            bypass(node, [each for each in node.inputs if each])
        zero = cache(partial(opaque_zero, build))
        for weight in mapped_weights(graph):
            self._hide(weight, zero)
        if build.nodes:
            build.insert_before(graph[0])
        return model

    def _is_needless_copy(self, node: ir.Node) -> bool:
        """`bring_weights_near` has onnxruntime copy a weight, for a kernel that would block it."""
        is_copy = is_operator(node, "Concat") and len(node.inputs) == 1
        if not (is_copy and (weight := node.inputs[0]) and is_mapped(weight)):
            return False
        is_over_time = weight.const_value is not None and len(weight.const_value.shape) == 3
        return not node.outputs[0].is_graph_output() and all(
            (weight.name, each.op_type) in self.opaque or (is_over_time and each.op_type == "Conv")
            for each in node.successors()
        )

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
