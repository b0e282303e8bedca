"""A loop written on a copy of its region alone, where it stands for every like loop."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.costs import Node, Value
from lowtide.graph.onnx.structure import copy_node, name_of
from lowtide.passes.chunk.cost import Bill
from lowtide.passes.chunk.plan import Loop
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes


@dataclass(frozen=True)
class Excerpt:
    """Its values are named by position: the region's borders, then its root's outputs."""

    graph: ir.Graph
    sizes: Sizes
    loop: Loop


def excerpt_of(scope: Scope, loop: Loop, constants: Set[ir.Value]) -> Excerpt:
    """The graph captures those borders that are neither inputs nor constants."""
    region = loop.region
    nodes = sorted([*region.members, *region.whole], key=scope.position.__getitem__)
    inner = (value for node in nodes if node is not region.root for value in node.outputs)
    values = {
        value: ir.Value(name=f"#{at}" if value.name else "")
        for at, value in enumerate([*_interface(loop), *inner])
    }
    copies = {node: _copy(node, values) for node in nodes}
    used = (v for v in region.root.outputs if scope.readers[v] or v.is_graph_output())
    fed = (value for value in region.borders if value.is_graph_input() and value not in constants)
    graph = ir.Graph(
        [values[value] for value in fed],
        [values[value] for value in used],
        nodes=copies.values(),
        initializers=[values[value] for value in region.borders if value in constants],
    )
    tensors = {new.name: tensor for old, new in values.items() if (tensor := scope.sizes.get(old))}
    return Excerpt(graph, Sizes(tensors), loop.onto(copies))


def billed_to(loop: Loop, bill: Bill) -> Bill:
    """An excerpt's bill under a like loop's names, with only the values that it makes."""
    given = {f"#{at}": name_of(value) for at, value in enumerate(_interface(loop))}
    prefix = f"{loop.region.root.name}\0"

    def names(own: tuple[str, ...]) -> tuple[str, ...]:
        return tuple([given.get(name) or prefix + name for name in own])

    items, values = [], {}
    for item in bill.items:
        reads, step = names(item.reads), item.step
        if step:
            outputs = names(step.outputs)
            for name, own in zip(outputs, step.outputs, strict=True):
                base = bill.values[own].alias_of
                values[name] = Value(alias_of=names((base,))[0]) if base else bill.values[own]
            step = Node(prefix + step.name, step.op, reads, outputs, step.cost)
        items.append(item._replace(reads=reads, made=names(item.made), step=step))
    return Bill(tuple(items), values, names(bill.outputs))


def _interface(loop: Loop) -> list[ir.Value]:
    return [*loop.region.borders, *loop.region.root.outputs]


def _copy(node: ir.Node, values: Mapping[ir.Value, ir.Value]) -> ir.Node:
    inputs = [value and values[value] for value in node.inputs]
    return copy_node(node, inputs, [values[value] for value in node.outputs], node.name)
