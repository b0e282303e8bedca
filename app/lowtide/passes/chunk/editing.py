"""Clears away what a rewrite has left without readers."""

import onnx_ir as ir

from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.structure import bodies


def drop_unused(graph: ir.Graph) -> None:
    needed = set(graph.outputs)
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
