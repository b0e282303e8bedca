"""Limits a model's size with all bodies and calls expanded, as shape inference walks it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from lowtide.contract import limits
from lowtide.contract.errors import BadInput

_Key = tuple[str, str, str]
_GRAPH_TYPES = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


class _Size(NamedTuple):
    nodes: int = 0
    call_depth: int = 0
    body_depth: int = 0
    placements: int = 0
    """How often a graph that was passed as an attribute is used."""


def check_expansion(model: onnx.ModelProto) -> None:
    measure = _Measure({(f.domain, f.name, f.overload): f for f in model.functions})
    measure.nodes(model.graph.node, depth=0)
    for key in measure.functions:
        measure.function(key, depth=0)


def bodies_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return _graphs(node.attribute)


def bodies_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """At every depth, each after the graph around it."""
    pending = list(nodes)
    while pending:
        for body in bodies_of(pending.pop()):
            yield body
            pending += body.node


@dataclass(frozen=True)
class _Measure:
    """Each function is measured once, so the time is that of reading the file."""

    functions: dict[_Key, onnx.FunctionProto]
    sizes: dict[_Key, _Size] = field(default_factory=dict)
    callers: list[_Key] = field(default_factory=list)

    def nodes(self, nodes: Iterable[onnx.NodeProto], depth: int) -> _Size:
        """`depth` counts the bodies around them, through calls too."""
        _check_body_depth(depth)
        total = _Size()
        for node in nodes:
            total = _together(total, self._node(node, depth))
            limits.check_nodes(max(total.nodes, total.placements))
        return total

    def function(self, key: _Key, depth: int) -> _Size:
        if key in self.callers:
            raise BadInput(f"Function {key[1]} calls itself. Export the model with a Loop instead.")
        _check_call_depth(len(self.callers), key)
        if key not in self.sizes:
            self.callers.append(key)
            size = self.nodes(self.functions[key].node, depth)
            defaults = self._bodies(_graphs(self.functions[key].attribute_proto), depth)
            self.sizes[self.callers.pop()] = _given(size, defaults, size.placements)
        _check_call_depth(self.sizes[key].call_depth + 1, key)
        return self.sizes[key]

    def _node(self, node: onnx.NodeProto, depth: int) -> _Size:
        own = _Size(1, placements=sum(map(_refers_to_graph, node.attribute)))
        inner = self._bodies(bodies_of(node), depth)
        if (key := (node.domain, node.op_type, node.overload)) not in self.functions:
            return _together(own, inner)
        callee = self.function(key, depth)
        uses = max(callee.placements, 1)
        call = _Size(
            1 + callee.nodes, 1 + callee.call_depth, callee.body_depth, own.placements * uses
        )
        _check_body_depth(depth + (size := _given(call, inner, uses)).body_depth)
        return size

    def _bodies(self, bodies: Iterable[onnx.GraphProto], depth: int) -> _Size:
        total = _Size()
        for body in bodies:
            size = self.nodes(body.node, depth + 1)
            total = _together(total, size._replace(body_depth=size.body_depth + 1))
        return total


def _together(a: _Size, b: _Size) -> _Size:
    depths = max(a.call_depth, b.call_depth), max(a.body_depth, b.body_depth)
    return _Size(a.nodes + b.nodes, *depths, a.placements + b.placements)


def _given(size: _Size, graphs: _Size, uses: int) -> _Size:
    """At most, with these graphs in each place that refers to one."""
    return _Size(
        size.nodes + uses * graphs.nodes,
        size.call_depth + graphs.call_depth,
        size.body_depth + graphs.body_depth,
        size.placements + uses * graphs.placements,
    )


def _refers_to_graph(attribute: onnx.AttributeProto) -> bool:
    return bool(attribute.ref_attr_name) and attribute.type in _GRAPH_TYPES


def _graphs(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _check_body_depth(depth: int) -> None:
    if depth > limits.MOST_GRAPH_NESTING:
        raise BadInput(
            f"Subgraphs are nested more than {limits.MOST_GRAPH_NESTING} deep. Flatten the model."
        )


def _check_call_depth(depth: int, key: _Key) -> None:
    if depth > limits.MOST_GRAPH_NESTING:
        raise BadInput(
            f"Function {key[1]} nests calls more than {limits.MOST_GRAPH_NESTING} deep. "
            "Inline them."
        )
