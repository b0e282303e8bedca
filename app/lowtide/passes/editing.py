"""The edits to a graph that several passes make."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from lowtide.graph.onnx.operators import reads, with_nested
from lowtide.graph.onnx.structure import bodies


def inherit(heir: ir.Value, value: ir.Value) -> None:
    """Give `heir` all that a model declares of `value`, so that it can stand in as an output."""
    heir.name, heir.doc_string = value.name, value.doc_string
    heir.type, heir.shape = value.type, value.shape
    heir.metadata_props.clear()
    heir.metadata_props.update(value.metadata_props)


def heir_to(value: ir.Value) -> ir.Value:
    """A new value that inherits from it. The caller renames or drops the old one."""
    inherit(heir := ir.Value(), value)
    return heir


def return_instead(graph: ir.Graph, output: ir.Value, heir: ir.Value) -> None:
    """The nodes that read the output go on reading it."""
    inherit(heir, output)
    for position, value in enumerate(graph.outputs):
        if value is output:
            graph.outputs[position] = heir


def redirect(reader: ir.Node, replacements: Mapping[ir.Value, ir.Value]) -> None:
    """Let one node read other values, also from within its bodies."""
    for node in with_nested(reader):
        for position, value in enumerate(node.inputs):
            if value is not None and value in replacements:
                node.replace_input_with(position, replacements[value])


def drop_unused(graph: ir.Graph, kept: Iterable[ir.Value] = ()) -> None:
    """Remove the nodes and weights that neither an output nor a value in `kept` needs."""
    needed = {*graph.outputs, *kept}
    unused = []
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            unused.append(node)
        else:
            for body in bodies(node):
                drop_unused(body)
            needed.update(reads(node))
    graph.remove(unused, safe=False)
    for node in unused:
        node.resize_inputs(0)
    for name, weight in list(graph.initializers.items()):
        if weight not in needed and not weight.is_graph_input():
            del graph.initializers[name]
