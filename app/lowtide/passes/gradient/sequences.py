"""Exporters write `chunk` and `unbind` as a sequence. Reading the tensor itself has a gradient."""

import onnx_ir as ir

from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.editing import inherit
from lowtide.passes.terms import Term, Writer


def read_parts_directly(graph: ir.Graph, facts: Facts, opset: int) -> bool:
    """Replace each `SequenceAt` of a `SplitToSequence`, and say whether there was one."""
    names = FreshNames(graph)
    splits = [
        node for node in graph if is_operator(node, "SplitToSequence") and _is_sized(node, facts)
    ]
    for split in reversed(splits):  # So that a part of a part is read while it has a fact.
        sequence = split.outputs[0]
        for reader in sequence.consumers():
            if is_operator(reader, "SequenceAt") and reader.graph is graph:
                writer = Writer(opset, names, stem=name_of(reader.outputs[0]))
                _replace(graph, reader, _part(split, reader, facts, writer))
        if not sequence.uses() and not sequence.is_graph_output():
            graph.remove(split, safe=True)
    return bool(splits)


def _is_sized(split: ir.Node, facts: Facts) -> bool:
    return all(value in facts for value in split.inputs if value is not None)


def _part(split: ir.Node, reader: ir.Node, facts: Facts, writer: Writer) -> Term:
    def term(value: ir.Value | None) -> Term:
        assert value is not None
        return Term(value, facts[value].dtype if value in facts else ir.DataType.UNDEFINED, writer)

    whole, position = term(split.inputs[0]), term(reader.inputs[1]).cast(ir.DataType.INT64)
    axis = split.attributes.get_int("axis", 0) % facts[whole.value].rank
    at = position.reshaped(1)
    if len(split.inputs) < 2 or split.inputs[1] is None:
        keeps_axis = split.attributes.get_int("keepdims", 1)
        return whole.op("Gather", at if keeps_axis else at.op("Squeeze"), axis=axis)
    sizes = term(split.inputs[1]).cast(ir.DataType.INT64)
    if facts[split.inputs[1]].rank:
        stop = sizes.op("CumSum", 0).op("Gather", at)
        return whole.sliced(stop - sizes.op("Gather", at), stop, [axis])
    count = (whole.op("Shape")[axis : axis + 1] + sizes - 1) // sizes
    start = (at < 0).pick(at + count, at) * sizes
    return whole.sliced(start, start + sizes, [axis])


def _replace(graph: ir.Graph, reader: ir.Node, part: Term) -> None:
    """The part takes over the name and the uses of what `reader` gave."""
    inherit(part.value, reader.outputs[0])
    ir.convenience.replace_nodes_and_values(
        graph, reader, [reader], part.writer.nodes, reader.outputs, [part.value]
    )
