"""Runs one node by onnx's own means: its reference evaluator, or its definition as a function.

The evaluator reads many old versions of an operator as the newest, such as those of Softmax,
BatchNormalization and RoiAlign, and gets some pools and Resizes wrong at every version. So it is
used only where it agrees with onnxruntime, and no other module may import it.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.structure import UNLISTED_WEIGHTS_IR_VERSION

_DEFINITIONS = "lowtide.definitions"


AGREED: Mapping[str, tuple[int, ...]] = {
    "ArgMax": (1, 11, 12, 13),
    "ArgMin": (1, 11, 12, 13),
    "BatchNormalization": (14, 15),
    "BitShift": (11, 28),
    "BitwiseAnd": (18,),
    "BitwiseNot": (18,),
    "BitwiseOr": (18,),
    "BitwiseXor": (18,),
    "Cast": (6, 9, 13, 19, 21, 23, 24, 25, 28),
    "CastLike": (15, 19, 21, 23, 24, 25),
    "Clip": (6, 11, 12, 13),
    "Compress": (9, 11, 28),
    "Cos": (7, 22),
    "CumProd": (26,),
    "CumSum": (11, 14),
    "DequantizeLinear": (19, 21, 23, 24, 25, 28),
    "Det": (11, 22),
    "Einsum": (12, 28),
    "Erf": (9, 13),
    "Exp": (6, 13),
    "EyeLike": (9, 22),
    "GatherElements": (11, 13),
    "GatherND": (11, 12, 13),
    "Gemm": (7, 9, 11, 13),
    "IsInf": (10, 20),
    "IsNaN": (9, 13, 20),
    "Log": (6, 13),
    "LogSoftmax": (13,),
    "MatMul": (1, 9, 13),
    "Mean": (6, 8, 13),
    "NonZero": (9, 13),
    "OneHot": (9, 11, 28),
    "Pad": (2, 11, 13, 18, 19, 21, 23, 24, 25),
    "QuantizeLinear": (10, 13, 19, 21, 23, 24, 25, 28),
    "ReduceL1": (1, 11, 13, 18),
    "ReduceL2": (1, 11, 13, 18),
    "ReduceMax": (1, 11, 12, 13, 18, 20),
    "ReduceMin": (1, 11, 12, 13, 18, 20),
    "ReduceProd": (1, 11, 13, 18),
    "ReduceSum": (1, 11, 13),
    "Relu": (6, 13, 14),
    "Round": (11, 22),
    "ScatterElements": (11, 13, 16, 18),
    "ScatterND": (11, 13, 16, 18),
    "Sigmoid": (6, 13),
    "Sign": (9, 13),
    "Sin": (7, 22),
    "Softmax": (13,),
    "Softplus": (1, 22),
    "Split": (2, 11, 13, 18),
    "Sum": (6, 8, 13),
    "Tan": (7, 22),
    "Tanh": (6, 13),
    "Tile": (6, 13),
    "TopK": (1, 10, 11, 24),
    "Trilu": (14,),
    "Unique": (11, 28),
    "Xor": (7,),
}
"""The opsets that introduced the versions of each operator that a test holds to onnxruntime."""


def is_agreed(domain: str, op_type: str, opset: int) -> bool:
    schema = None if domain else find_schema(domain, op_type, opset)
    return schema is not None and schema.since_version in AGREED.get(op_type, ())


def reference_outputs(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Any]) -> list[Any]:
    """Those that the node names. It raises whatever numpy does."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and most models never need it.

    schema = find_schema(node.domain, node.op_type, opset)
    assert schema is not None
    assert is_agreed(node.domain, node.op_type, opset)
    # The evaluator chooses its code by the opset, so it gets the very one that was tested.
    model = single_node_model(node, schema.since_version, feeds)
    with warnings.catch_warnings(action="ignore"):
        return list(ReferenceEvaluator(model).run(None, dict(feeds)))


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
