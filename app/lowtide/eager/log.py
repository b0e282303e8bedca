"""Converts a session's graph to and from its JSON log of operators, and arrays to and from JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from pydantic import JsonValue, ValidationError

from lowtide.contract.errors import BadInput
from lowtide.contract.sessions import Entry, Log, Tensor
from lowtide.eager.arrays import owned, storable
from lowtide.eager.memo import MemoisedGraph
from lowtide.eager.nodes import CONSTANT, VARIABLE, Node
from lowtide.graph.onnx.tensor_info import Array, Feeds

_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_NUMBERS = {spelling: float(number) for number, spelling in _SPELLINGS.items()}


def to_json(data: Any) -> JsonValue:
    """Convert numbers, text and lists of them. JSON has no NaN or infinity, so those are text."""
    if isinstance(data, list | tuple):
        return [to_json(each) for each in data]
    finite = not isinstance(data, float) or math.isfinite(data)
    plain: JsonValue = data if finite else _SPELLINGS[repr(data)]
    return plain


def to_tensor(array: Array) -> JsonValue:
    data = to_json(array.ravel().tolist())
    return {"data": data, "dtype": array.dtype.name, "shape": [*array.shape]}


def from_tensor(tensor: Tensor, what: str) -> Any:
    """Bare data stays a Python number or list, which takes its type from where it is used."""
    data = _from_json(tensor.data)
    if tensor.dtype is None and tensor.shape is None:
        return data
    array = owned(data, what, tensor.dtype)
    try:
        return array if tensor.shape is None else np.reshape(array, tensor.shape)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{what} has {array.size} elements, which don't fill its shape. Correct one of them."
        ) from None


def read_attributes(attributes: Mapping[str, JsonValue]) -> dict[str, Any]:
    """A node's attributes from JSON, in which an object stands for a tensor."""
    try:
        return {
            name: from_tensor(Tensor.model_validate(value), f"The attribute {name[:80]!r}")
            if isinstance(value, dict)
            else value
            for name, value in attributes.items()
        }
    except ValidationError:
        raise BadInput(
            'An attribute is no tensor. Write one as {"data": [1], "dtype": "float32"}.'
        ) from None


def _from_json(data: JsonValue) -> Any:
    """pydantic has already bounded the depth."""
    if isinstance(data, list):
        return [_from_json(each) for each in data]
    return _NUMBERS.get(data, data) if isinstance(data, str) else data


def restored(log: Log, memo: Feeds) -> MemoisedGraph:
    """Nothing runs: values come back from the memo when they are needed."""
    graph = MemoisedGraph(log.seed, log.opset, memo)
    for entry in log.nodes:
        node = _inserted(graph, entry, memo)
        node.kept, node.version = entry.kept, entry.version
        graph.contents[node] = entry.content
    return graph


def logged(graph: MemoisedGraph, aliases: dict[str, str]) -> Log:
    nodes = [_entry(graph, node) for node in graph.nodes]
    return Log(seed=graph.seed, opset=graph.opset, nodes=nodes, aliases=aliases)


def _inserted(graph: MemoisedGraph, entry: Entry, memo: Feeds) -> Node:
    name = entry.name if entry.named else None
    if entry.op in (CONSTANT, VARIABLE):
        insert = graph.constant if entry.op == CONSTANT else graph.variable
        return insert(memo[entry.content or ""], name).node
    inputs = [None if each is None else graph.slots[each] for each in entry.inputs]
    attributes = read_attributes(entry.attributes)
    return graph.insert(entry.op, inputs, attributes, outputs=entry.outputs, name=name, record=True)


def _entry(graph: MemoisedGraph, node: Node) -> Entry:
    return Entry(
        name=node.name,
        op=node.op,
        inputs=[slot.name if slot else None for slot in node.inputs],
        attributes={name: _written(attribute) for name, attribute in node.attributes.items()},
        outputs=len(node.outputs),
        named=node.named,
        kept=node.kept,
        version=node.version,
        content=graph.key(node.outputs[0]) if node.is_stored else graph.contents.get(node),
    )


def _written(attribute: ir.Attr) -> JsonValue:
    if attribute.type == ir.AttributeType.TENSOR:
        return to_tensor(storable(attribute.value.numpy(), f"The attribute {attribute.name}"))
    return to_json(attribute.value)
