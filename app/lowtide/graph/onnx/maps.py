"""Carries map types, such as a ZipMap's output has, through onnx-ir, which lacks them.

In a loaded model such a type is opaque, and its name spells the real one.
"""

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.loader.expansion import bodies_within

_DOMAIN = "lowtide.maps"


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """Changes `proto`. Only the model's inputs and outputs need their types."""
    for value in (*proto.graph.input, *proto.graph.output):
        if _holds_map(value.type):
            spelled = value.type.SerializeToString().hex()
            value.ClearField("type")
            value.type.opaque_type.domain, value.type.opaque_type.name = _DOMAIN, spelled
    roots: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    declared = [value for root in roots for value in root.value_info]
    for body in bodies_within(node for root in roots for node in root.node):
        declared += (*body.input, *body.output, *body.value_info)
    for value in declared:
        if _holds_map(value.type):
            value.ClearField("type")
    return ir.serde.deserialize_model(proto)


def serialize(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        if value.type.opaque_type.domain == _DOMAIN:
            value.type.ParseFromString(bytes.fromhex(value.type.opaque_type.name))
    return proto


def _holds_map(kind: onnx.TypeProto) -> bool:
    """A file's own opaque type of this domain is wrapped too, so it is written back unchanged."""
    which = kind.WhichOneof("value")
    if which in ("sequence_type", "optional_type"):
        return _holds_map(getattr(kind, which).elem_type)
    return which == "map_type" or kind.opaque_type.domain == _DOMAIN
