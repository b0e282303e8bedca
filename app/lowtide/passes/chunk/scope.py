"""Cached analyses of one graph, which is the main graph or a body."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Self

import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.costs import scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import draws_numbers, is_operator, reads
from lowtide.graph.onnx.quantization import Units, as_executed, find_units
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.chunk.cost import node_work
from lowtide.passes.chunk.quantization import range_reductions
from lowtide.passes.chunk.rules import split_along
from lowtide.passes.chunk.rules.op import Op, Split
from lowtide.passes.chunk.sizes import Sizes

_TINY_BYTES = 512


def reads_shape(node: ir.Node) -> bool:
    return is_operator(node, "Shape")


class Scope:
    """Valid for as long as the graph is not changed."""

    def __init__(self, graph: ir.Graph, sizes: Sizes, opset: int) -> None:
        self.graph, self.sizes, self.opset = graph, sizes, opset
        self.nodes = list(graph)
        self.position = {node: position for position, node in enumerate(self.nodes)}
        self.reads = {node: reads(node) for node in self.nodes}
        self.readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
        for node, values in self.reads.items():
            for value in values:
                self.readers[value].append(node)
        self._splits: dict[tuple[ir.Node, int], Split | None] = {}

    @classmethod
    def of(cls, model: OnnxModel, sizes: Sizes) -> Self:
        """The scope of the model's main graph."""
        return cls(model.ir.graph, sizes, opset_of(model))

    def op(self, node: ir.Node) -> Op:
        return Op(node, self.sizes, self.opset)

    def producer(self, value: ir.Value) -> ir.Node | None:
        """The node that makes the value, or None if it comes from outside this graph."""
        return node if (node := value.producer()) in self.position else None

    def split(self, node: ir.Node, axis: int) -> Split | None:
        if (node, axis) not in self._splits:
            self._splits[node, axis] = split_along(self.op(node), axis)
        return self._splits[node, axis]

    def data_readers(self, node: ir.Node) -> Iterator[ir.Node]:
        """The nodes that read more of this one's outputs than their shapes."""
        for value in node.outputs:
            yield from (reader for reader in self.readers[value] if not reads_shape(reader))

    def footprint_bytes(self, node: ir.Node) -> int:
        """The larger of the node's outputs and its working space."""
        return max(self.output_bytes[node], self.scratch_bytes[node])

    @cached_property
    def sources(self) -> dict[ir.Node, tuple[ir.Node, ...]]:
        """For each node, those of this graph that it reads."""
        return {
            node: tuple(filter(None, map(self.producer, values)))
            for node, values in self.reads.items()
        }

    @cached_property
    def output_bytes(self) -> dict[ir.Node, int]:
        def size_bytes(value: ir.Value) -> int:
            return self.sizes.activation_bytes(value) and self._env[value].nbytes

        return {node: sum(map(size_bytes, node.outputs)) for node in self.nodes}

    @cached_property
    def scratch_bytes(self) -> dict[ir.Node, int]:
        return {node: scratch_bytes(node, self._env) for node in self.nodes}

    @cached_property
    def work(self) -> dict[ir.Node, float]:
        return {node: node_work(node, self._env, self.sizes, self.units) for node in self.nodes}

    @cached_property
    def _env(self) -> ShapeEnv:
        return as_executed(self.sizes.env(self.graph), self.units)

    @cached_property
    def units(self) -> Units:
        return find_units(self.graph.all_nodes(), self.sizes.is_constant)

    @cached_property
    def inseparable(self) -> set[ir.Node]:
        """The nodes that must run in the loop of their reader: none is a root or a border."""
        reductions = chain.from_iterable(map(range_reductions, self.nodes))
        found = {*self.units.inner, *reductions}.intersection(self.nodes)
        return found.difference(value.producer() for value in self.graph.outputs)

    @cached_property
    def shape_arithmetic(self) -> set[ir.Node]:
        """Shape nodes, and those that compute on their results and on small values alone."""
        found: set[ir.Node] = set()
        for node in self.nodes:
            given = [value for value in self.reads[node] if value.producer() not in found]
            follows = len(given) < len(self.reads[node]) and all(map(self._is_small, given))
            if reads_shape(node) or (follows and not bodies(node) and not draws_numbers(node)):
                found.add(node)
        return found

    @cached_property
    def post_dominator(self) -> dict[ir.Node, int]:
        """For each node, the position of its immediate post-dominator, where all its paths meet."""
        end, outputs = len(self.nodes), set(self.graph.outputs)
        meets = [end] * end
        for node in reversed(self.nodes):
            paths = {self.position[reader] for reader in self.data_readers(node)}
            if not paths or outputs.intersection(node.outputs):
                continue
            first = paths.pop()
            for second in paths:
                while first != second:
                    first, second = meets[min(first, second)], max(first, second)
            meets[self.position[node]] = first
        return dict(zip(self.nodes, meets, strict=True))

    def _is_small(self, value: ir.Value) -> bool:
        tensor = self.sizes.get(value)
        if tensor is None or tensor.constant:
            return tensor is not None
        return tensor.nbytes <= _TINY_BYTES and not any(e.varies for e in tensor.shape)
