"""Writing a schedule of the lowered graph back into the model."""

from collections.abc import Sequence

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import with_nested
from lowtide.graph.onnx.structure import FreshNames, bodies, copy_node


def apply_schedule(model: OnnxModel, schedule: Sequence[str]) -> OnnxModel:
    """A clone whose top-level nodes are listed as scheduled.

    A repeated name becomes a copy of the node, and every node reads the latest copy of each value.
    The nodes that lowering left out, which need only constants, come first.
    """
    clone = clone_model(model)
    graph = clone.ir.graph
    by_name = {node.name: node for node in graph}
    scheduled = [by_name[name] for name in schedule]
    unplaced = set(scheduled)
    order = [node for node in graph if node not in unplaced]
    copies = _Copies(FreshNames(graph))
    for node in scheduled:
        order.append(node if node in unplaced else copies.repeat(node))
        unplaced.discard(node)
        copies.read_latest(order[-1])
    graph.remove(list(graph))
    graph.extend(order)
    _return_latest(graph, copies)
    return clone


class _Copies:
    """Knows the latest copy of every value, whichever copy it is asked about."""

    def __init__(self, names: FreshNames) -> None:
        self._names = names
        self._originals: dict[ir.Value, ir.Value] = {}
        self._latest: dict[ir.Value, ir.Value] = {}

    def latest(self, value: ir.Value) -> ir.Value:
        return self._latest.get(self._originals.get(value, value), value)

    def repeat(self, node: ir.Node) -> ir.Node:
        outputs = [ir.Value(name=v.name, type=v.type, shape=v.shape) for v in node.outputs]
        copy = copy_node(node, node.inputs, outputs, node.name)
        copy.metadata_props.update(node.metadata_props)
        self._rename(copy)
        for original, value in zip(node.outputs, copy.outputs, strict=True):
            self._originals[value], self._latest[original] = original, value
        return copy

    def read_latest(self, node: ir.Node) -> None:
        for reader in with_nested(node):
            for index, value in enumerate(reader.inputs):
                if value is not None and (latest := self.latest(value)) is not value:
                    reader.replace_input_with(index, latest)

    def _rename(self, copy: ir.Node) -> None:
        for node in with_nested(copy):
            node.name = self._names.like(f"{node.name}.again")
            formal = (
                v for body in bodies(node) for v in (*body.inputs, *body.initializers.values())
            )
            for value in dict.fromkeys([*node.outputs, *formal]):
                if value.name:
                    value.name = self._names.like(f"{value.name}.again")


def _return_latest(graph: ir.Graph, copies: _Copies) -> None:
    """The latest copy of an output takes over its name and its declared type."""
    returned = list(graph.outputs)
    graph.outputs[:] = [copies.latest(value) for value in returned]
    for value in dict.fromkeys(returned):
        latest = copies.latest(value)
        if latest is not value:
            value.name, latest.name = latest.name, value.name
            latest.doc_string = value.doc_string
            latest.metadata_props.update(value.metadata_props)
