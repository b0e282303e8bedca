"""Tells the constants that decide shapes or control flow from those that are only weights."""

from collections.abc import Iterator, Mapping, Set

import onnx_ir as ir

from lowtide.graph.onnx.operators import all_nodes, is_standard
from lowtide.graph.onnx.structure import bodies, graphs_within
from lowtide.graph.onnx.tensor_info import ShapeEnv

_FIRST, _AFTER_FIRST = slice(1), slice(1, None)
_DECIDING_INPUTS: Mapping[str, slice] = {
    "Dropout": slice(2, 3),
    "Loop": slice(2),
    "MelWeightMatrix": slice(2),
    "NonMaxSuppression": slice(2, None),
    "OneHot": slice(1, 2),
    "Pad": slice(1, None, 2),
    "Range": slice(3),
    "STFT": slice(1, None, 2),
    **dict.fromkeys(["ConstantOfShape", "If"], _FIRST),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], _FIRST),
    **dict.fromkeys(["Expand", "Reshape", "Resize", "Tile", "Upsample"], _AFTER_FIRST),
    **dict.fromkeys(["CumSum", "DFT", "Slice", "Split", "SplitToSequence", "TopK"], _AFTER_FIRST),
}

_MEASURING = frozenset({"Shape", "Size"})


def deciding_values(model: ir.Model, env: ShapeEnv) -> set[ir.Value]:
    """What shapes and branches are computed from, back to the numbers that depend on data.

    So a threshold that a branch compares with is one, and the weights behind the number that it
    is compared to are not.
    """
    from_data = _from_data(model)
    arguments = _arguments(model)
    pending = [value for node in all_nodes(model) for value in _deciding_inputs(node)]
    found: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        if value is None or value in found:
            continue
        found.add(value)
        pending += arguments.get(value, ())
        info, node = env.get(value), value.producer()
        is_data = value in from_data and (info is None or info.dtype.is_floating_point())
        if node and not is_data and node.op_type not in _MEASURING:
            pending += node.inputs
    return found


def _deciding_inputs(node: ir.Node) -> Iterator[ir.Value | None]:
    if is_standard(node) and node.op_type in _DECIDING_INPUTS:
        yield from node.inputs[_DECIDING_INPUTS[node.op_type]]
        if node.op_type == "Loop":
            yield from (output for body in bodies(node) for output in body.outputs[:1])


def _from_data(model: ir.Model) -> Set[ir.Value]:
    """The values that depend on the contents of an input, of the model or of a body."""
    found: set[ir.Value] = set()
    for graph in graphs_within(model.graph):
        found.update(value for value in graph.inputs if not value.is_initializer())
        for node in graph:
            reads_data = node.op_type not in _MEASURING and not found.isdisjoint(node.inputs)
            if reads_data or bodies(node):
                found.update(node.outputs)
    return found


def _arguments(model: ir.Model) -> Mapping[ir.Value, list[ir.Value | None]]:
    """For each parameter of a function, what its calls pass."""
    passed: dict[ir.Value, list[ir.Value | None]] = {}
    for node in all_nodes(model):
        if function := model.functions.get(node.op_identifier()):
            for parameter, value in zip(function.inputs, node.inputs, strict=False):
                passed.setdefault(parameter, []).append(value)
    return passed
