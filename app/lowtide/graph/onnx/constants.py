"""Values that are the same at every input."""

import onnx_ir as ir

from lowtide.graph.onnx.operators import draws_numbers, is_standard
from lowtide.graph.onnx.structure import bodies, graphs_within, is_weight


def constant_values(model: ir.Model) -> set[ir.Value]:
    """Weights, and all that standard operators compute from weights alone, in bodies too.

    Runtimes fold no control flow and know no custom operator, so neither makes a constant. Nor
    is an input's default one.
    """
    constants: set[ir.Value] = set()
    for graph in graphs_within(model.graph):
        constants.update(filter(is_weight, graph.initializers.values()))
        for node in graph:
            if all(value is None or value in constants for value in node.inputs) and _folds(node):
                constants.update(node.outputs)
    return constants


def _folds(node: ir.Node) -> bool:
    return is_standard(node) and not bodies(node) and not draws_numbers(node)
