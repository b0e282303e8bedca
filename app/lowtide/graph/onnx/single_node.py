"""One node as a model of its own, for another implementation to run."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.structure import UNLISTED_WEIGHTS_IR_VERSION

_DEFINITIONS = "lowtide.definitions"


def single_node_model(
    node: onnx.NodeProto, opset: int, feeds: Mapping[str, Any]
) -> onnx.ModelProto:
    """`opset` is that of the node's domain. Inputs declare the types and shapes of the feeds."""
    graph = onnx.helper.make_graph(
        [node],
        "node",
        [onnx.helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    opsets = [onnx.helper.make_opsetid(node.domain, opset)]
    return onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=UNLISTED_WEIGHTS_IR_VERSION
    )


def definition_of(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Any]) -> ir.Model | None:
    """The same model in simpler operators, if the standard defines the node by such."""
    schema: Any = None if node.domain else find_schema("", node.op_type, opset)
    if schema and schema.has_context_dependent_function:
        types = [_type_of(feeds[name]) if name else onnx.TypeProto() for name in node.input]
        encoded = (each.SerializeToString() for each in (node, *types))
        body = schema.get_context_dependent_function(next(encoded), list(encoded))
    elif schema and schema.has_function:
        body = schema.function_body.SerializeToString()
    else:
        return None
    function = onnx.FunctionProto.FromString(body)
    if not function.node or any(a.HasField("g") for n in function.node for a in n.attribute):
        return None
    function.domain = _DEFINITIONS
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    del function.attribute[:]
    proto = single_node_model(node, opset, feeds)
    proto.graph.node[0].domain = _DEFINITIONS
    proto.functions.append(function)
    del proto.opset_import[:]
    return InlinePass()(ir.from_proto(proto)).model


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        item = onnx.helper.make_tensor_type_proto(_element_type(value[0]), None)
        return onnx.helper.make_sequence_type_proto(item)
    return onnx.helper.make_tensor_type_proto(_element_type(value), value.shape)


def _element_type(array: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
