"""Edits that keep a graph's interface: its outputs' names, types and metadata."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from lowtide.graph.onnx.operators import reads, with_nested
from lowtide.graph.onnx.structure import bodies, name_of


def inherit(replacement: ir.Value, value: ir.Value) -> None:
    """Copies a value's name, type, shape and metadata to one that is to replace it."""
    replacement.name, replacement.doc_string = value.name, value.doc_string
    replacement.type, replacement.shape = value.type, value.shape
    replacement.metadata_props.clear()
    replacement.metadata_props.update(value.metadata_props)


def replacement_for(value: ir.Value) -> ir.Value:
    """A new value that inherits from `value`. The caller renames or drops the old one."""
    inherit(replacement := ir.Value(), value)
    return replacement


def return_instead(graph: ir.Graph, output: ir.Value, replacement: ir.Value) -> None:
    """Replaces an output of the graph. The nodes that read the old value go on reading it."""
    inherit(replacement, output)
    for position, value in enumerate(graph.outputs):
        if value is output:
            graph.outputs[position] = replacement


def redirect(reader: ir.Node, replacements: Mapping[ir.Value, ir.Value]) -> None:
    """Let one node read other values, also from within its bodies."""
    for node in with_nested(reader):
        for position, value in enumerate(node.inputs):
            if value is not None and value in replacements:
                node.replace_input_with(position, replacements[value])


def drop_unused(graph: ir.Graph, kept: Collection[ir.Value] = ()) -> Counter[str]:
    """Removes and counts the nodes and weights that no output and no value in `kept` needs."""
    needed, dropped = {*graph.outputs, *kept}, Counter[str]()
    for node in list(reversed(graph)):
        if needed.isdisjoint(node.outputs):
            discard(node)
            dropped["dead node"] += 1
        else:
            for body in bodies(node):
                dropped += drop_unused(body, kept)
            needed.update(reads(node))
    for name, weight in list(graph.initializers.items()):
        if weight not in needed and not weight.is_graph_input():
            del graph.initializers[name]
            dropped["unused weight"] += 1
    return dropped


def dependents(nodes: Iterable[ir.Node], sources: Iterable[ir.Value]) -> list[ir.Node]:
    """Of nodes in a runnable order, those that read a source, or a result of one that does."""
    reached, found = set(sources), []
    for node in nodes:
        if not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
            found.append(node)
    return found


def graph_of(node: ir.Node) -> ir.Graph:
    assert isinstance(node.graph, ir.Graph), "functions are not simplified"
    return node.graph


def bypass(node: ir.Node, replacements: Sequence[ir.Value]) -> None:
    """Removes the node, and lets its readers read `replacements`, one for each output."""
    for value, replacement in zip(node.outputs, replacements, strict=False):
        for reader, position in value.uses():
            reader.replace_input_with(position, replacement)
        if value.is_graph_output():
            returned = replacement if can_return(replacement, node) else _copy(replacement, node)
            return_instead(graph_of(node), value, returned)
    discard(node)


def can_return(value: ir.Value, node: ir.Node) -> bool:
    """Whether the value may take the name and place of an output of the node's graph."""
    producer = value.producer()
    return producer is not None and producer.graph is node.graph and not value.is_graph_output()


def hoist(branch: ir.Graph, node: ir.Node) -> list[ir.Value]:
    """Move a branch's nodes and weights to just before its node, and give its results."""
    graph, results, nodes = graph_of(node), list(branch.outputs), list(branch)
    branch.outputs.clear()
    for name in list(branch.initializers):
        graph.register_initializer(branch.initializers.pop(name))
    branch.remove(nodes)
    if nodes:
        graph.insert_before(node, nodes)
    for value in results:
        if value.producer() in nodes:
            value.shape = None  # What a branch declares is often that of its export alone.
    return results


def discard(node: ir.Node) -> None:
    """Removes the node, and its uses of other values, including those within its bodies."""
    for inner in list(with_nested(node)) if bodies(node) else [node]:
        inner.resize_inputs(0)
    graph_of(node).remove(node)


def _copy(value: ir.Value, node: ir.Node) -> ir.Value:
    copy = ir.node("Identity", [value], name=f"{name_of(node.outputs[0])}:{name_of(value)}")
    graph_of(node).insert_before(node, copy)
    return copy.outputs[0]
