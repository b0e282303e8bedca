"""A session's graph, written as a log of operators and read back from one."""

import onnx_ir as ir
from pydantic import JsonValue

from lowtide.contract.sessions import Entry, Log
from lowtide.eager.arrays import storable
from lowtide.eager.memo import MemoisedGraph
from lowtide.eager.nodes import CONSTANT, VARIABLE, Node
from lowtide.eager.tensors import read_attributes, to_json, to_tensor
from lowtide.graph.onnx.tensor_info import Feeds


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
