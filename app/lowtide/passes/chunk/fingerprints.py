"""Finds like subgraphs: those that are equal up to names and the values of weights.

A root's cone is all that a region could take in from there: virtual ancestors, arithmetic on shapes
and the unpacking of weights. Its fingerprint lists those nodes in the graph's order, each with its
operator, settings and sizes, and with its inputs numbered by first use. Planning reads nothing
else, so what holds for one cone holds, node for node, for every cone with that fingerprint.
"""

from collections.abc import Hashable, Set
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.fingerprint import Numbering
from lowtide.graph.onnx.operators import draws_numbers
from lowtide.passes.chunk.region import Region, unpacks_operand
from lowtide.passes.chunk.scope import Scope, reads_shape
from lowtide.passes.chunk.sizes import Tensor
from lowtide.solvers.walks import reachable

_MOST_NODES = 256
"""Larger cones overlap more than they repeat, and listing each would take quadratic time."""

_SCALARS = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING)
_LISTS = (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS)


@dataclass(frozen=True)
class Cone:
    kind: int
    nodes: tuple[ir.Node, ...]
    """In the graph's order. Empty for a cone that is like no other."""


class _NodeKind(NamedTuple):
    exact: int
    sampled: int
    """It leaves out which symbols the node's sizes are made of."""


class Cones:
    """Those of one graph. Graphs that share `kinds` can be compared."""

    def __init__(self, scope: Scope, kinds: Numbering) -> None:
        self._scope, self._kinds = scope, kinds
        self._node_kinds: dict[ir.Node, _NodeKind] = {}
        self._cones: dict[Hashable, Cone] = {}
        self._uncut = scope.shape_arithmetic | {
            node for node in scope.nodes if unpacks_operand(scope, node)
        }

    def behind(self, root: ir.Node, virtual: frozenset[ir.Node]) -> Cone:
        if (nodes := self._reach(root, virtual)) is None:
            return Cone(self._kinds[root, virtual], ())
        is_virtual = tuple([node in virtual for node in nodes[:-1]])
        if (nodes, is_virtual) not in self._cones:
            self._cones[nodes, is_virtual] = Cone(
                self._kinds[is_virtual, self._fingerprint(nodes)], nodes
            )
        return self._cones[nodes, is_virtual]

    def kind_of(self, region: Region) -> int:
        """Unlike cones may still grow like regions."""
        nodes = (*region.members, *region.whole)
        order = tuple(sorted(range(len(nodes)), key=lambda at: self._scope.position[nodes[at]]))
        return self._kinds[region.direction, len(region.whole), order, self._fingerprint(nodes)]

    def sampled_kind_of(self, region: Region) -> int:
        """Regions that differ only in their symbols, as layers with a cache each do, cost alike."""
        scope = self._scope
        nodes = tuple(sorted((*region.members, *region.whole), key=scope.position.__getitem__))
        dims = Numbering().of(axis.dim for it in region.tensors(scope.sizes) for axis in it.shape)
        kinds = [(self._node_kind(node).sampled, node in region.members) for node in nodes]
        cuts = region.direction, tuple(region.spans())
        return self._kinds[cuts, tuple(kinds), _wiring(nodes), tuple(dims)]

    def _reach(self, root: ir.Node, virtual: Set[ir.Node]) -> tuple[ir.Node, ...] | None:
        def sources(node: ir.Node) -> list[ir.Node]:
            read = () if reads_shape(node) else self._scope.sources[node]
            return [source for source in read if source in virtual or source in self._uncut]

        if len(nodes := list(islice(reachable([root], sources), _MOST_NODES + 1))) > _MOST_NODES:
            return None
        return tuple(sorted(nodes, key=self._scope.position.__getitem__))

    def _fingerprint(self, nodes: tuple[ir.Node, ...]) -> Hashable:
        return tuple([self._node_kind(node).exact for node in nodes]), _wiring(nodes)

    def _node_kind(self, node: ir.Node) -> _NodeKind:
        if node not in self._node_kinds:
            scope = self._scope
            sampled = self._kinds[
                node.op_identifier(),
                tuple((name, _setting(node.attributes[name])) for name in sorted(node.attributes)),
                tuple(None if value is None else self._input(value) for value in node.inputs),
                tuple(map(self._output, node.outputs)),
                (draws_numbers(node), node in scope.shape_arithmetic, node in self._uncut),
                node in scope.inseparable,
            ]
            tensors = filter(None, map(scope.sizes.get, (*node.inputs, *node.outputs)))
            dims = tuple([axis.dim for tensor in tensors for axis in tensor.shape])
            exact = self._kinds[sampled, dims, scope.op(node).settings]
            self._node_kinds[node] = _NodeKind(exact, sampled)
        return self._node_kinds[node]

    def _input(self, value: ir.Value) -> Hashable:
        scope = self._scope
        origin = (producer := scope.producer(value)) is None, producer in scope.inseparable
        return _form(scope.sizes.get(value)), origin, value.is_graph_input()

    def _output(self, value: ir.Value) -> Hashable:
        is_used = bool(self._scope.readers[value]), value.is_graph_output()
        return _form(self._scope.sizes.get(value)), bool(value.name), is_used


def _wiring(nodes: tuple[ir.Node, ...]) -> tuple[int, ...]:
    made = (value for node in nodes for value in node.outputs)
    numbers: dict[ir.Value | None, int] = {value: at for at, value in enumerate(made)}
    return tuple([numbers.setdefault(v, len(numbers)) for node in nodes for v in node.inputs])


def _setting(attribute: ir.Attr) -> Hashable:
    """A tensor is a weight, and a node with a body is never cut."""
    if attribute.type in _SCALARS:
        return repr(attribute.value)
    return tuple(attribute.value) if attribute.type in _LISTS else None


def _form(tensor: Tensor | None) -> Hashable:
    if tensor is None:
        return None
    shape = tuple([(axis.size, axis.fixed, axis.varies) for axis in tensor.shape])
    doubts = bool(tensor.guards), bool(tensor.content_guards), tensor.has_proven_rank
    return tensor.dtype, shape, tensor.constant, tensor.data is None, doubts, tensor.is_measured
