"""The types and shapes that onnx infers from a file alone, as a runtime does when it loads one."""

from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import bodies, defaulted_inputs, name_of
from lowtide.graph.onnx.writing import without_weights


def static_types(model: ir.Model) -> dict[str, onnx.TypeProto]:
    """By name, in bodies too. Defaults are left out, because onnx would take them for constants."""
    proto = onnx.ModelProto.FromString(without_weights(model))
    defaults = set(map(name_of, defaulted_inputs(model)))
    weights = [each for each in proto.graph.initializer if each.name not in defaults]
    proto.graph.ClearField("initializer")
    proto.graph.initializer.extend(weights)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = onnx.shape_inference.infer_shapes(proto).graph
        return {each.name: each.type for each in _declared_within(graph)}
    return {}


def declare_scan_outputs(model: ir.Model) -> None:
    """Let each Loop's and Scan's body declare the shapes that onnx infers for what it stacks.

    onnxruntime refuses a Scan whose body gives a result of unknown rank. After a Loop of no trips,
    it gives the stack the shape that it inferred, with 0 for an unknown size. Without these
    declarations, a rewrite that hides a shape would change either outcome.
    """
    rows = [row for node in model.graph.all_nodes() for row in _sized_by_inference(node)]
    types = static_types(model) if rows else {}
    for row in rows:
        if (kind := types.get(name_of(row))) and kind.tensor_type.HasField("shape"):
            sizes = kind.tensor_type.shape.dim
            row.type = ir.serde.deserialize_type_proto_for_type(kind)
            row.shape = ir.Shape([d.dim_value if d.HasField("dim_value") else None for d in sizes])


def _sized_by_inference(node: ir.Node) -> list[ir.Value]:
    if not is_operator(node, "Loop", "Scan"):
        return []
    # A Loop's body takes the trip, the condition and the state, and gives the last two first.
    is_loop = node.op_type == "Loop"
    return [v for body in bodies(node) for v in body.outputs[is_loop * (len(body.inputs) - 1) :]]


def _declared_within(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    yield from (*graph.value_info, *graph.output)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _declared_within(attribute.g)
