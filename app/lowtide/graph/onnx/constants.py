"""Values that are the same at every input."""

import onnx_ir as ir

from lowtide.graph.onnx.structure import STANDARD_DOMAINS, bodies, graphs_within

_RANDOM_OPERATORS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_TRAINING_MODE_INPUT = 2


def is_random(node: ir.Node) -> bool:
    """Dropout counts only if it has a training mode to switch on."""
    if node.op_type == "Dropout":
        return any(value is not None for value in node.inputs[_TRAINING_MODE_INPUT:])
    return node.op_type in _RANDOM_OPERATORS


def constant_values(model: ir.Model) -> set[ir.Value]:
    """Weights, and all that standard operators compute from weights alone, in bodies too.

    Runtimes fold no control flow and know no custom operator, so neither makes a constant.
    """
    constants: set[ir.Value] = set()
    for graph in graphs_within(model.graph):
        constants.update(graph.initializers.values())
        for node in graph:
            if all(value is None or value in constants for value in node.inputs) and _folds(node):
                constants.update(node.outputs)
    return constants


def _folds(node: ir.Node) -> bool:
    return node.domain in STANDARD_DOMAINS and not bodies(node) and not is_random(node)
