"""Refuse a model whose structure is broken, and say where."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from lowtide.contract.errors import BadInput

MOST_NESTING = 24
"""Of bodies in bodies, and of local functions calling one another."""
MOST_EXPANDED_NODES = 2_000_000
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
    _check_text(model)
    _check_graph(model.graph, ChainMap())
    for function in model.functions:
        _check_scope(function.input, function.node, function.output, ChainMap())
    _check_calls(model)


def _check_text(model: onnx.ModelProto) -> None:
    """Protobuf hands text that is not UTF-8 over as bytes, and later refuses to write it."""
    pending: list[Message] = [model]
    while pending:
        for field, value in pending.pop().ListFields():
            entries = value if field.is_repeated else [value]
            if field.type == field.TYPE_MESSAGE:
                pending += entries
            elif field.type == field.TYPE_STRING and bytes in map(type, entries):
                raise BadInput(f"A {field.full_name} in the model is not UTF-8 text. {INVALID_FIX}")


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
    if len(outer.maps) > MOST_NESTING + 1:
        raise BadInput(f"Subgraphs are nested more than {MOST_NESTING} deep. Flatten the model.")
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
        if attribute.HasField("t"):
            _check_tensor(attribute.t, f"The tensor of {label}")
    for body in _bodies(node):
        _check_graph(body, scope)


def _check_tensor(tensor: onnx.TensorProto, label: str) -> None:
    if tensor.data_type not in _TENSOR_TYPES or any(size < 0 for size in tensor.dims):
        raise BadInput(f"{label} has an unknown type or a negative size. {INVALID_FIX}")
    dtype, elements = ir.DataType(tensor.data_type), math.prod(tensor.dims)
    if dtype == ir.DataType.STRING:
        whole = len(tensor.string_data) == elements and not tensor.external_data
    elif tensor.data_location == onnx.TensorProto.EXTERNAL:
        return
    elif tensor.HasField("raw_data"):
        whole = len(tensor.raw_data) == -(-elements * dtype.bitwidth // 8)
    else:
        entries = sum(len(getattr(tensor, field)) for field in _DATA_FIELDS)
        parts = 2 if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128) else 1
        whole = dtype.bitwidth < 8 or entries == elements * parts
    if not whole:
        raise BadInput(
            f"{label} does not hold the {elements:,} elements of its shape. {INVALID_FIX}"
        )


def _check_calls(model: onnx.ModelProto) -> None:
    """Calls are followed wherever shapes are inferred, so their expansion must be bounded."""
    operators = {
        _key(f.domain, f.name, f.overload): list(_operators(f.node)) for f in model.functions
    }
    if not operators:
        return
    calls = {name: operators.keys() & used for name, used in operators.items()}
    try:
        callees_first = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise BadInput(f"Function {error.args[1][0]} calls itself. {INVALID_FIX}") from None
    depth: dict[str, int] = {}
    nodes: dict[str, int] = {}
    for name in callees_first:
        depth[name] = 1 + max((depth[callee] for callee in calls[name]), default=0)
        nodes[name] = sum(nodes.get(operator, 1) for operator in operators[name])
        if depth[name] > MOST_NESTING:
            raise BadInput(
                f"Function {name} nests calls more than {MOST_NESTING} deep. Inline them."
            )
    if sum(nodes.get(op, 1) for op in _operators(model.graph.node)) > MOST_EXPANDED_NODES:
        raise BadInput(
            f"The model's functions expand to more than {MOST_EXPANDED_NODES:,} nodes. "
            "Optimize it in parts."
        )


def _key(domain: str, name: str, overload: str) -> str:
    return ":".join(str(part) for part in (domain, name, overload) if part)


def _operators(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield _key(node.domain, node.op_type, node.overload)
        for body in _bodies(node):
            yield from _operators(body.node)


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs
