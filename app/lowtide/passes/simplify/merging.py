"""Finds the nodes of one graph that compute what an earlier one has."""

from collections.abc import Callable, Hashable

import onnx_ir as ir

from lowtide.graph.onnx.operators import draws_numbers
from lowtide.passes.simplify.stored import Stored

_MOST_LITERAL_ELEMENTS = 8

_NEVER_MERGED = {"Constant", "DequantizeLinear"}
"""Equal constants are merged last. A runtime fuses each DequantizeLinear into its one reader."""


class Expressions:
    """A weight is read only once another node looks alike in everything else."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self._by_form: dict[Hashable, ir.Node] = {}
        self._by_contents: dict[Hashable, ir.Node] = {}

    def first_like(self, node: ir.Node) -> ir.Node:
        """The node itself, unless it repeats one that was shown before."""
        if node.op_type in _NEVER_MERGED or draws_numbers(node):
            return node
        if (rival := self._by_form.setdefault(self._key(node, self._stored.form), node)) is node:
            return node
        self._by_contents.setdefault(self._key(rival, self._stored.contents), rival)
        return self._by_contents.setdefault(self._key(node, self._stored.contents), node)

    def _key(self, node: ir.Node, describe: Callable[[ir.Value], Hashable]) -> Hashable:
        """Weights that happen to be equal count as one only where that saves work in a run."""
        tensors = {value: self._stored.tensor(value) for value in filter(None, node.inputs)}
        works = any(tensor is None for tensor in tensors.values())
        constants = {
            value: describe(value)
            for value, tensor in tensors.items()
            if tensor is not None and (works or tensor.size <= _MOST_LITERAL_ELEMENTS)
        }
        return (
            node.op_type,
            tuple(value and constants.get(value, value) for value in node.inputs),
            frozenset((name, _literal(each)) for name, each in node.attributes.items()),
            tuple(bool(value.name) for value in node.outputs),
        )


def _literal(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.TENSOR:
        tensor = attribute.as_tensor()
        return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
    return repr(attribute.value)
