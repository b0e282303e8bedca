"""A session's graph, written as a log of operators and read back from one."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
from pydantic import JsonValue, ValidationError

from lowtide.contract.errors import BadInput
from lowtide.contract.sessions import Entry, Log, Tensor
from lowtide.eager.arrays import storable
from lowtide.eager.memo import MemoisedGraph
from lowtide.eager.nodes import CONSTANT, VARIABLE, Node
from lowtide.eager.tensors import from_tensor, to_json, to_tensor
from lowtide.graph.onnx.facts import Feeds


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


def read_attributes(attributes: Mapping[str, JsonValue]) -> dict[str, Any]:
    """An object stands for a tensor."""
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
