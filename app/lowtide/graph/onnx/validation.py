"""Refuse a model whose structure is broken, and say where."""

import math
from collections import ChainMap
from collections.abc import Sequence

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.expansion import bodies_of, check_expansion
from lowtide.graph.onnx.wire import WAY_TO_WEIGHTS

INVALID_FIX = "Export the model again, and check it with onnx.checker."

_Scope = ChainMap[str, None]
_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_TENSOR_TYPES = {int(dtype) for dtype in ir.DataType} - {int(ir.DataType.UNDEFINED)}


def check_model(model: onnx.ModelProto) -> None:
    if not model.HasField("graph") or not model.ir_version:
        raise BadInput("The file is no ONNX model: it holds no graph. Export the model to ONNX.")
    if not model.opset_import:
        raise BadInput(f"The model names no opset: the file may be truncated. {INVALID_FIX}")
    if not model.graph.output:
        raise BadInput(f"The model has no outputs. {INVALID_FIX}")
    check_expansion(model)
    _check_fields(model)
    _check_graph(model.graph, ChainMap())
    for function in model.functions:
        _check_scope(function.input, function.node, function.output, ChainMap())


def _check_fields(model: onnx.ModelProto) -> None:
    """Protobuf hands text that is not UTF-8 over as bytes, and later refuses to write it."""
    pending: list[tuple[Message, bool]] = [(model, True)]
    while pending:
        message, is_weight = pending.pop()
        if isinstance(message, onnx.TensorProto) and not is_weight:
            _check_stray_tensor(message)
        for field, value in message.ListFields():
            entries = value if field.is_repeated else [value]
            if field.type == field.TYPE_MESSAGE:
                leads_to_weight = is_weight and field.full_name in WAY_TO_WEIGHTS
                pending += ((entry, leads_to_weight) for entry in entries)
            elif field.type == field.TYPE_STRING and bytes in map(type, entries):
                raise BadInput(f"A {field.full_name} in the model is not UTF-8 text. {INVALID_FIX}")


def _check_stray_tensor(tensor: onnx.TensorProto) -> None:
    """Only weights have their paths held to the model's folder, so no other tensor may have one."""
    label = f"The tensor {tensor.name!r}"
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise BadInput(
            f"{label} has external data, but is no initializer and no node's own tensor. "
            "Save the model with only those as external data."
        )
    _check_tensor(tensor, label)


def _check_graph(graph: onnx.GraphProto, outer: _Scope) -> None:
    if graph.sparse_initializer:
        raise BadInput(
            f"Weight {graph.sparse_initializer[0].values.name} is sparse, which lowtide "
            "does not read. Export the model with dense weights."
        )
    for tensor in graph.initializer:
        _check_tensor(tensor, f"Weight {tensor.name}")
    inputs = [value.name for value in graph.input]
    listed = set(inputs)
    weights = [tensor.name for tensor in graph.initializer if tensor.name not in listed]
    _check_scope([*inputs, *weights], graph.node, [value.name for value in graph.output], outer)


def _check_scope(
    given: Sequence[str], nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], outer: _Scope
) -> None:
    defined = _defined([*given, *(name for node in nodes for name in node.output if name)])
    scope = outer.new_child(defined)
    for node in nodes:
        _check_node(node, scope)
    for name in outputs:
        if name not in defined:
            raise BadInput(
                f"Output {name} is missing: no node of its graph makes it. {INVALID_FIX}"
            )


def _defined(names: list[str]) -> dict[str, None]:
    defined: dict[str, None] = {}
    for name in names:
        if not name:
            raise BadInput(f"An input or weight has no name. {INVALID_FIX}")
        if name in defined:
            raise BadInput(f"Value {name} is defined twice. {INVALID_FIX}")
        defined[name] = None
    return defined


def _check_node(node: onnx.NodeProto, scope: _Scope) -> None:
    label = f"{node.op_type} node {node.name or next(iter(node.output), '')}"
    for name in node.input:
        if name and name not in scope:
            raise BadInput(
                f"Value {name} is missing: {label} reads it, but no input, weight or node "
                f"gives it. {INVALID_FIX}"
            )
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.UNDEFINED:
            raise BadInput(f"Attribute {attribute.name} of {label} has no type. {INVALID_FIX}")
        holds_tensor = attribute.type == onnx.AttributeProto.TENSOR and not attribute.ref_attr_name
        if holds_tensor or attribute.HasField("t"):
            _check_tensor(attribute.t, f"The tensor of {label}")
    for body in bodies_of(node):
        _check_graph(body, scope)


def _check_tensor(tensor: onnx.TensorProto, label: str) -> None:
    if tensor.data_type not in _TENSOR_TYPES or any(size < 0 for size in tensor.dims):
        raise BadInput(f"{label} has an unknown type or a negative size. {INVALID_FIX}")
    limits.check_shape(tensor.dims, label)
    dtype, elements = ir.DataType(tensor.data_type), math.prod(tensor.dims)
    if dtype == ir.DataType.STRING:
        whole = len(tensor.string_data) == elements and not tensor.external_data
    elif tensor.data_location == onnx.TensorProto.EXTERNAL:
        return
    elif tensor.HasField("raw_data"):
        whole = len(tensor.raw_data) == -(-elements * dtype.bitwidth // 8)
    else:
        whole = _fills_its_field(tensor, dtype, elements)
    if not whole:
        raise BadInput(
            f"{label} does not hold the {elements:,} elements of its shape. {INVALID_FIX}"
        )


def _fills_its_field(tensor: onnx.TensorProto, dtype: ir.DataType, elements: int) -> bool:
    """Each type has one field. Elements share an entry if they divide a byte."""
    entries = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(dtype)))
    if entries != sum(len(getattr(tensor, field)) for field in _DATA_FIELDS):
        return False
    parts = 2 if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128) else 1
    return entries == -(-elements * parts // max(1, 8 // dtype.bitwidth))
