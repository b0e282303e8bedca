"""A model as a control-flow graph, with the bodies of If, Loop and Scan in line.

A captured value needs no rule of its own: a body's node uses it, and the loop's back edge keeps it
live through the whole body. Weights are always there, so they are not tracked.

    If:    test -> then ... give -> join        Loop, Scan:  enter -> head -> leave
                -> else ... give ->                                   ^  '-> body ... repeat
                                                                      '-----------------'
"""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.liveness import Block, Instruction
from lowtide.graph.onnx.control_flow import roles
from lowtide.graph.onnx.operators import is_branch
from lowtide.graph.onnx.structure import bodies


@dataclass(frozen=True)
class FlowGraph:
    """The first block is the entry, and the last one reads the model's outputs."""

    blocks: list[Block[ir.Value]]
    nodes: dict[Instruction[ir.Value], ir.Node]
    """The instructions that compute. The others only hand values into or out of a body."""
    spans: dict[ir.Node, range]
    """For each node with bodies, the blocks inside it."""


def flow_graph(graph: ir.Graph) -> FlowGraph:
    builder = _Builder()
    builder.add_graph(graph)
    builder.emit(graph.outputs, ())
    blocks = list(map(Block, builder.instructions, builder.successors))
    return FlowGraph(blocks, builder.nodes, builder.spans)


class _Builder:
    """Always appends to the newest block."""

    def __init__(self) -> None:
        self.instructions: list[list[Instruction[ir.Value]]] = [[]]
        self.successors: list[list[int]] = [[]]
        self.nodes: dict[Instruction[ir.Value], ir.Node] = {}
        self.spans: dict[ir.Node, range] = {}

    def add_graph(self, graph: ir.Graph) -> None:
        for node in graph:
            if not bodies(node):
                self.nodes[self.emit(node.inputs, node.outputs)] = node
                continue
            first = self._newest + 1
            if is_branch(node):
                self._add_branches(node)
            else:
                self._add_loop(node)
            self.spans[node] = range(first, self._newest)

    def emit(
        self, uses: Iterable[ir.Value | None], defs: Iterable[ir.Value]
    ) -> Instruction[ir.Value]:
        tracked = (value for value in uses if value is not None and not value.is_initializer())
        instruction = Instruction(tuple(tracked), tuple(defs))
        self.instructions[-1].append(instruction)
        return instruction

    def _add_branches(self, node: ir.Node) -> None:
        self.emit(node.inputs, ())
        test, ends = self._newest, []
        for branch in bodies(node):
            self._open_after(test)
            self.add_graph(branch)
            self.emit(branch.outputs, node.outputs)
            ends.append(self._newest)
        self._open_after(*ends)

    def _add_loop(self, node: ir.Node) -> None:
        parts = {body: roles(node, body) for body in bodies(node)}
        stacked = [value for part in parts.values() for value in part.stacked]
        self.emit(node.inputs, [*(value for body in parts for value in body.inputs), *stacked])
        head = self._open_after(self._newest)
        for body, part in parts.items():
            self._open_after(head)
            self.add_graph(body)
            self.emit([*body.outputs, *part.every_trip, *stacked], [*body.inputs, *stacked])
            self.successors[self._newest].append(head)
        self._open_after(head)
        for part in parts.values():
            self.emit([*part.carried, *part.stacked], part.finals)

    def _open_after(self, *predecessors: int) -> int:
        self.instructions.append([])
        self.successors.append([])
        for predecessor in predecessors:
            self.successors[predecessor].append(self._newest)
        return self._newest

    @property
    def _newest(self) -> int:
        return len(self.instructions) - 1
