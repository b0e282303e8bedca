"""Refuses a model whose structure is broken, and says where."""

import math
from collections import ChainMap
from collections.abc import Sequence
from typing import cast

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.files.protobuf import WAY_TO_WEIGHTS
from lowtide.graph.onnx.loader.expansion import bodies_of

INVALID_FIX = "Export the model again, and check it with onnx.checker."

_NOT_UTF8 = "Some names or notes in the model are not UTF-8 text. Their bytes are now as in \\xe9."
_Scope = ChainMap[str, None]
_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_TENSOR_TYPES = {int(dtype) for dtype in ir.DataType} - {int(ir.DataType.UNDEFINED)}


def check_outline(model: onnx.ModelProto) -> None:
    """What must hold before anything walks the model."""
    if not model.HasField("graph") or not model.ir_version:
        raise BadInput("The file is no ONNX model: it holds no graph. Export the model to ONNX.")
    if not model.opset_import:
        raise BadInput(f"The model names no opset: the file may be truncated. {INVALID_FIX}")
    if not model.graph.output:
        raise BadInput(f"The model has no outputs. {INVALID_FIX}")


def check_structure(model: onnx.ModelProto) -> None:
    _check_graph(model.graph, ChainMap())
    for function in model.functions:
        _check_scope(function.input, function.node, function.output, ChainMap())


def check_fields(model: onnx.ModelProto) -> list[str]:
    """Escapes text that is not UTF-8, which protobuf reads as bytes and won't write, and warns."""
    for value in (*model.graph.input, *model.graph.output):
        if isinstance(name := cast(object, value.name), bytes):
            raise BadInput(
                f"The name of the input or output {_escaped(name)} is not UTF-8 text, so it "
                "could not be kept. Rename it, and export the model again."
            )
    warnings = []
    pending: list[tuple[Message, bool]] = [(model, True)]
    while pending:
        message, is_weight = pending.pop()
        if isinstance(message, onnx.TensorProto) and not is_weight:
            _check_stray_tensor(message)
        way = WAY_TO_WEIGHTS.get(message.DESCRIPTOR.name, {})
        for field, value in message.ListFields():
            entries = value if field.is_repeated else [value]
            if field.type == field.TYPE_MESSAGE:
                leads_to_weight = is_weight and field.number in way
                pending += ((entry, leads_to_weight) for entry in entries)
            elif field.type == field.TYPE_STRING and bytes in map(type, entries):
                texts = list(map(_escaped, entries))
                if field.is_repeated:
                    value[:] = texts
                else:
                    setattr(message, field.name, texts[0])
                warnings = [_NOT_UTF8]
    return warnings


def _escaped(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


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
