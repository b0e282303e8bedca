"""What passes work on: an immutable graph with its schedule and offsets, and cached analyses.

This module has the two kinds of input that need no onnx. `onnx_program` has the third.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lowtide.contract.results import FrontierPoint, LowerBound, Packing
from lowtide.graph.buffers import BufferList, peak_bytes
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.layout import Layout
from lowtide.graph.lifetimes import Schedule, buffers_of, listed
from lowtide.solvers.dataflow import NONE, Dataflow, ints_of, starts_of
from lowtide.solvers.jit import Ints

Positions = tuple[int, ...]
"""A schedule by the places of its nodes, which holds for every graph of the same structure."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Program(ABC):
    alignment: int = 1
    offsets: Ints | None = None
    """Until a pass gives them, buffers come from a pool."""
    packing: Packing | None = None

    @property
    @abstractmethod
    def buffers(self) -> BufferList: ...

    @property
    def code(self) -> object:
        """What computes the answers. Programs with equal code differ only in their plans."""
        return None

    @property
    def schedule(self) -> Schedule:
        return ()

    @property
    def forms(self) -> Mapping[str, str]:
        """Each buffer's type and shape, where it has one."""
        return {}

    @property
    def layout(self) -> Layout | None:
        return None

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(self.buffers)


@dataclass(frozen=True, eq=False, kw_only=True)
class BufferProgram(Program):
    buffer_list: BufferList

    @property
    def buffers(self) -> BufferList:
        return self.buffer_list


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphProgram(Program):
    order: Schedule | None = None
    """Until a pass gives one, nodes run as they are listed."""
    lower_bound: LowerBound | None = None
    frontier: Sequence[FrontierPoint] = ()

    @property
    @abstractmethod
    def graph(self) -> CostGraph: ...

    @property
    def schedule(self) -> Schedule:
        return self.order or listed(self.graph)

    @cached_property
    def buffers(self) -> BufferList:
        """Raises InvalidSchedule if the schedule breaks a rule of the graph."""
        return buffers_of(self.graph, self.schedule)

    @property
    def forms(self) -> Mapping[str, str]:
        return self.graph.forms

    @cached_property
    def cost(self) -> float:
        costs = {node.name: node.cost for node in self.graph.nodes}
        return math.fsum(costs[name] for name in self.schedule)

    def scheduled(self, schedule: Schedule) -> Self:
        return replace(self, order=schedule)

    def overhead_over(self, reference: "GraphProgram") -> float:
        return self.cost / reference.cost - 1 if reference.cost else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class CostProgram(GraphProgram):
    cost_graph: CostGraph

    @property
    def graph(self) -> CostGraph:
        return self.cost_graph


def positions_of(graph: CostGraph, schedule: Schedule) -> Positions:
    position = {node.name: at for at, node in enumerate(graph.nodes)}
    return tuple(position[name] for name in schedule)


def schedule_at(graph: CostGraph, positions: Iterable[int]) -> Schedule:
    return tuple(graph.nodes[at].name for at in positions)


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
    """The graph as the arrays that solvers take. Its nodes keep their positions."""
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
