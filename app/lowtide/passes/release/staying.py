"""What stays outside the If: large weights, what prepares them, and nodes that give maps."""

from collections.abc import Set

import onnx_ir as ir

_INSIDE_BYTES = 1 << 13
"""Weights up to this size move into the branch, where the runtime's fusions look for them."""


def closing_nodes(graph: ir.Graph) -> list[ir.Node]:
    """A ZipMap at the end, and Identity nodes behind it. They follow the If, which gives no map."""
    found: list[ir.Node] = []
    for node in graph:
        hands_on = node.op_type == "Identity" and any(each in found for each in node.predecessors())
        if node.op_type == "ZipMap" or hands_on:
            found.append(node)
    return found if all(each in found for node in found for each in node.successors()) else []


def move_small_weights(graph: ir.Graph, branch: ir.Graph) -> None:
    for name, weight in list(graph.initializers.items()):
        is_interface = weight.is_graph_input() or weight.is_graph_output()
        read_outside = any(reader.graph is graph for reader in weight.consumers())
        if not (_is_large(weight) or is_interface or read_outside):
            branch.register_initializer(graph.initializers.pop(name))


def preparing_weights(graph: ir.Graph, constants: Set[ir.Value]) -> set[ir.Node]:
    """The nodes that make a large weight out of another, and what they read.

    A tied embedding's transpose is one. Folded inside the If, its result would be held twice.
    """
    large = {value for value in graph.initializers.values() if _is_large(value)}
    staying: set[ir.Node] = set()
    for node in graph:
        folds = constants >= set(node.outputs) and node.op_type != "DequantizeLinear"
        if folds and (large.intersection(node.inputs) or any(map(_is_large, node.outputs))):
            large.update(node.outputs)
            staying.add(node)
    for node in reversed(graph):
        if node in staying:
            staying.update(node.predecessors())
    return staying


def _is_large(value: ir.Value) -> bool:
    tensor = ir.convenience.get_const_tensor(value)
    return tensor is not None and tensor.nbytes > _INSIDE_BYTES
