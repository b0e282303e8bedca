"""A cost graph as the arrays that solvers take. Its nodes keep their positions."""

import numpy as np

from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.solvers.dataflow import NONE, Dataflow, ints_of, starts_of

SKIP_CONNECTION = CostGraph(
    inputs=(),
    outputs=("d",),
    values={"a": Value(4), "b": Value(4), "c": Value(1), "d": Value(1)},
    nodes=tuple(
        Node(name, "op", tuple(inputs), (name,), cost=1.0)
        for name, inputs in {"a": "", "b": "a", "c": "b", "d": "ac"}.items()
    ),
)
"""Solving it compiles the solvers: `a` waits over the peak, so every part of them runs."""


def dataflow_of(graph: CostGraph) -> Dataflow:
    nodes = graph.nodes
    position = {node.name: at for at, node in enumerate(nodes)}
    made = [name for node in nodes for name in node.outputs]
    number: dict[str | None, int] = {name: at for at, name in enumerate(made)}
    values = [graph.values[name] for name in made]
    read_start, reads = starts_of([[number[n] for n in it.inputs if n in number] for it in nodes])
    write_start, _ = starts_of([[number[name] for name in node.outputs] for node in nodes])
    after_start, after = starts_of([[position[name] for name in node.after] for node in nodes])
    return Dataflow(
        read_start=read_start,
        reads=reads,
        write_start=write_start,
        after_start=after_start,
        after=after,
        cost=np.array([node.cost for node in nodes], dtype=np.float64),
        repeatable=np.array([node.recompute for node in nodes], dtype=np.bool_),
        maker=ints_of(at for at, node in enumerate(nodes) for _ in node.outputs),
        size_bytes=ints_of(value.size_bytes if value.alias_of is None else 0 for value in values),
        alias_of=ints_of(number.get(value.alias_of, NONE) for value in values),
        outputs=ints_of(number[name] for name in graph.outputs if name in number),
    )
