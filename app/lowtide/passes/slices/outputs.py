"""Writes numpy's indexing as nodes after an output.

First comes a forward Slice for each axis, which can be hoisted. What is left of the index, turning
an axis around or dropping it, then works on few rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from lowtide.contract.slices import OutputSlice
from lowtide.graph.onnx.operators import FAR, is_operator
from lowtide.graph.onnx.structure import FreshNames, bodies
from lowtide.passes.builder import TermBuilder
from lowtide.passes.slices.rows import ALL, Rows, clamped


class Root(NamedTuple):
    """A Slice node with constant bounds, which may be hoisted."""

    node: ir.Node
    axis: int
    rows: Rows


class SlicedOutputs:
    """Edits a graph in place. Traced shapes go by name, so no name moves until `restore_names`."""

    def __init__(self, graph: ir.Graph, opset: int) -> None:
        self._graph, self._opset, self._names = graph, opset, FreshNames(graph)
        self._parts: dict[str, ir.Value] = {}

    def slice(self, wanted: OutputSlice, *, in_branches: bool) -> list[list[Root]]:
        """For each place where it was sliced, the roots in the order in which they run."""
        write = self._in_branches if in_branches else self._at_the_end
        first, *repeats = (
            at for at, v in enumerate(self._graph.outputs) if v.name == wanted.output
        )
        chains = list(write(self._graph, first, wanted))
        if (part := self._graph.outputs[first]).name != wanted.output:
            self._parts[wanted.output] = part
        for position in repeats:
            self._graph.outputs[position] = part
        return chains

    def restore_names(self) -> dict[str, str]:
        """Gives the new name of each whole value, by its old one."""
        values, renamed = ir.convenience.create_value_mapping(self._graph), {}
        for name, part in self._parts.items():
            if whole := values.get(name):
                whole.name = renamed[name] = self._names.like(f"{name}:whole")
            part.name = name
        return renamed

    def _in_branches(
        self, graph: ir.Graph, position: int, wanted: OutputSlice
    ) -> Iterator[list[Root]]:
        """Exporters merge a decoder's first step with its later ones by an If around both."""
        node = (whole := graph.outputs[position]).producer()
        is_only_returned = not whole.uses() and graph.outputs.count(whole) == 1
        if node and node.graph is graph and is_operator(node, "If") and is_only_returned:
            for body in bodies(node):
                yield from self._in_branches(body, node.outputs.index(whole), wanted)
            whole.shape = _declared_shape(whole.shape, wanted)
        else:
            yield from self._at_the_end(graph, position, wanted)

    def _at_the_end(
        self, graph: ir.Graph, position: int, wanted: OutputSlice
    ) -> Iterator[list[Root]]:
        build = TermBuilder(self._names, self._opset, prefix=f"{wanted.output}/")
        part, roots = build.of(whole := graph.outputs[position]), []
        for axis, entry in wanted.by_axis.items():
            if (rows := Rows.around(entry)) != ALL:
                part = part.op("Slice", [rows.start], [rows.stop], [axis], [rows.step])
                roots.append(Root(build.nodes[-1], axis, rows))
        # Axes are dropped from the middle outwards, so that the others keep their numbers.
        for axis, entry in sorted(wanted.by_axis.items(), key=lambda item: -abs(item[0] + 0.5)):
            if isinstance(entry, int):
                part = part.op("Gather", build.term(0), axis=axis)
            elif (step := clamped(entry.step or 1)) < 0:
                part = part.op("Slice", [-1], [-FAR], [axis], [step])
        if (result := part.value) is whole:
            return
        if (producer := whole.producer()) and producer.graph is graph:
            graph.insert_after(producer, build.taken())
        else:
            graph.extend(build.taken())
        result.type, result.shape = whole.type, _declared_shape(whole.shape, wanted)
        result.doc_string = whole.doc_string
        result.metadata_props.update(whole.metadata_props)
        graph.outputs[position] = result
        yield roots


def _declared_shape(whole: ir.Shape | None, wanted: OutputSlice) -> ir.Shape | None:
    """A dynamic axis that is sliced loses its name, which other axes may share."""
    if whole is None or len(wanted.by_axis) > len(whole):
        return None
    entries = {axis % len(whole): entry for axis, entry in wanted.by_axis.items()}
    sizes: list[int | ir.SymbolicDim | None] = []
    for axis, size in enumerate(whole):
        if isinstance(entry := entries.get(axis, slice(None)), int):
            continue
        if isinstance(size, int) and size >= 0:
            sizes.append(len(range(size)[entry]))
        else:
            sizes.append(size if entry == slice(None) else None)
    return ir.Shape(sizes)
