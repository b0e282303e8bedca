"""Fingerprints of cost graphs and buffer lists: equal for those that differ only in names."""

import hashlib
import json
from collections.abc import Hashable, Iterable

from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph


class Numbering(dict[Hashable, int]):
    """Stands in for names: each thing gets the next number when it is first looked up."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]

    def of(self, keys: Iterable[Hashable]) -> list[int]:
        return [self[key] for key in keys]


def digest(rows: Iterable[object]) -> str:
    """The SHA-256, in hex, of rows that JSON can hold."""
    return hashlib.sha256(json.dumps(list(rows), sort_keys=True).encode()).hexdigest()


def cost_graph_hash(graph: CostGraph) -> str:
    """The order of the nodes counts, since it is the baseline. That of `values` does not."""
    values, nodes = Numbering(), Numbering()

    def made(name: str) -> object:
        value = graph.values[name]
        base = None if value.alias_of is None else values[value.alias_of]
        return values[name], value.size_bytes, base

    rows = [
        (
            nodes[node.name],
            node.op,
            values.of(node.inputs),
            list(map(made, node.outputs)),
            float(node.cost),
            node.recompute,
            sorted(nodes.of(node.after)),
        )
        for node in graph.nodes
    ]
    given = sorted(
        (values.get(name, -1), graph.values[name].size_bytes if name in graph.values else 0)
        for name in graph.inputs
    )
    return digest([rows, given, sorted(values.get(name, -1) for name in graph.outputs)])


def buffer_list_hash(buffers: BufferList) -> str:
    columns = [buffers.lower, buffers.upper, buffers.size]
    if asked := buffers.constraints:
        columns += asked.alignment, asked.fixed, asked.hint
    hashed = [hashlib.sha256(column.astype("<i8").tobytes()).hexdigest() for column in columns]
    return digest([hashed, sorted(buffers.gaps.items())])
