"""Removes the sequences that exporters write for `chunk` and `unbind`, which have no gradient."""

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import FreshNames
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.gradient.step import ProvenShapes


def read_parts_directly(graph: ir.Graph, shapes: ProvenShapes, opset: int) -> bool:
    """Replace each `SequenceAt` of a `SplitToSequence`, and say whether there was one."""
    names = FreshNames(graph)
    splits = [
        node for node in graph if is_operator(node, "SplitToSequence") and _is_known(node, shapes)
    ]
    for split in reversed(splits):  # So that a part of a part is read while it is known.
        sequence = split.outputs[0]
        for reader in sequence.consumers():
            if is_operator(reader, "SequenceAt") and reader.graph is graph:
                build = TermBuilder(names, opset, prefix=f"{reader.outputs[0].name}/")
                part = _part(split, reader, shapes, build)
                build.splice(reader, {reader.outputs[0]: part.value})
                graph.remove(reader, safe=True)
        if not sequence.uses() and not sequence.is_graph_output():
            graph.remove(split, safe=True)
    return bool(splits)


def _is_known(split: ir.Node, shapes: ProvenShapes) -> bool:
    """The rank of `split` tells whether it is one size for all parts, or a size for each."""
    return all(shapes.shape(value) is not None for value in split.inputs[1:] if value is not None)


def _part(split: ir.Node, reader: ir.Node, shapes: ProvenShapes, build: TermBuilder) -> Term:
    def term(value: ir.Value | None) -> Term:
        assert value is not None
        return Term(value, shapes.dtype(value) or ir.DataType.UNDEFINED, build)

    whole, position = term(split.inputs[0]), term(reader.inputs[1]).cast(ir.DataType.INT64)
    axis, at = split.attributes.get_int("axis", 0), position.reshaped(1)
    if len(split.inputs) < 2 or split.inputs[1] is None:
        keeps_axis = split.attributes.get_int("keepdims", 1)
        return whole.op("Gather", at if keeps_axis else at.op("Squeeze"), axis=axis)
    sizes = term(split.inputs[1]).cast(ir.DataType.INT64)
    if shapes.shape(split.inputs[1]):
        stop = sizes.op("CumSum", 0).op("Gather", at)
        return whole.sliced(stop - sizes.op("Gather", at), stop, [axis])
    count = (whole.op("Shape")[axis : axis + 1 or None] + sizes - 1) // sizes
    start = (at < 0).pick(at + count, at) * sizes
    return whole.sliced(start, start + sizes, [axis])
