"""A cost graph and its schedules, to and from the arrays that solvers take."""

from collections.abc import Iterable, Sized
from itertools import accumulate, chain

import numpy as np

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule
from lowtide.solvers.compiling import Ints
from lowtide.solvers.dataflow import NONE, Dataflow, ints_of


def dataflow_of(graph: CostGraph) -> Dataflow:
    nodes, node_number = graph.nodes, _node_numbers(graph)
    made = [name for node in nodes for name in node.outputs]
    number: dict[str | None, int] = {name: at for at, name in enumerate(made)}
    values = [graph.values[name] for name in made]
    reads = [[number[name] for name in node.inputs if name in number] for node in nodes]
    return Dataflow(
        read_start=_starts(reads),
        reads=ints_of(chain.from_iterable(reads)),
        write_start=_starts(node.outputs for node in nodes),
        after_start=_starts(node.after for node in nodes),
        after=ints_of(node_number[name] for node in nodes for name in node.after),
        cost=np.array([node.cost for node in nodes], dtype=np.float64),
        repeatable=np.array([node.recompute for node in nodes], dtype=np.bool_),
        maker=ints_of(at for at, node in enumerate(nodes) for _ in node.outputs),
        size_bytes=ints_of(value.size_bytes if value.alias_of is None else 0 for value in values),
        alias_of=ints_of(number.get(value.alias_of, NONE) for value in values),
        outputs=ints_of(number[name] for name in graph.outputs if name in number),
    )


def numbered(graph: CostGraph, schedule: Schedule) -> Ints:
    return ints_of(map(_node_numbers(graph).__getitem__, schedule))


def named(graph: CostGraph, schedule: Ints) -> Schedule:
    return tuple(graph.nodes[at].name for at in schedule.tolist())


def _node_numbers(graph: CostGraph) -> dict[str, int]:
    return {node.name: at for at, node in enumerate(graph.nodes)}


def _starts(rows: Iterable[Sized]) -> Ints:
    return ints_of(accumulate(map(len, rows), initial=0))
