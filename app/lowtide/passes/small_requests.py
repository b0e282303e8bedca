"""Estimates what loops cost a small request, such as one short sentence or one decoding step.

A loop has a fixed cost at any size, which such a request has too little arithmetic to hide.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import filterfalse

import onnx_ir as ir

from lowtide.graph.onnx.costs import FLOPS_PER_SECOND
from lowtide.graph.onnx.interface import Dynamic, declared_inputs
from lowtide.graph.onnx.operators import constant_values, is_constant, is_operator
from lowtide.graph.onnx.structure import bodies, real_inputs
from lowtide.graph.onnx.traits import Trait, has_trait
from lowtide.passes.onnx_program import SizedModel

_CALL_SECONDS = 2e-5
_DISPATCH_SECONDS = 1e-6
_ENTRY_SECONDS = 1.4e-4
"""To enter a loop, and to slice and join its one piece, with caches that weights have flushed."""

_WEIGHT_BYTES_PER_SECOND = 25e9
"""All cores together."""

_PACKING_READS = 2.0
"""Packing a weight takes as long as reading it so many times."""

_SMALL_SIDE = 64
"""Of a small image or signal."""


@dataclass(frozen=True, order=True)
class Axis:
    """A dynamic axis of an input."""

    input: str
    position: int
    name: str
    length: int
    """In the sample."""

    @property
    def small_length(self) -> int:
        """A small request has one example, and one token."""
        return min(self.length, _SMALL_SIDE if self.position > 1 else 1)


def dynamic_axes(sized: SizedModel) -> list[Axis]:
    tensors = {v.name for v in real_inputs(sized.model.ir) if isinstance(v.type, ir.TensorType)}
    return [
        Axis(each.name, at, dimension.name, info.shape[at])
        for each in declared_inputs(sized.model.ir)
        if each.name in tensors and (info := sized.inputs.get(each.name))
        for at, dimension in enumerate(each.dimensions_at(info.rank))
        if isinstance(dimension, Dynamic)
    ]


@dataclass(frozen=True)
class SmallRun:
    """A model's run on a small request, which mostly starts nodes and reads weights."""

    nodes: int
    seconds: float

    def overhead(self, added_nodes: int, loops: int) -> float:
        return (added_nodes * _DISPATCH_SECONDS + loops * _ENTRY_SECONDS) / self.seconds

    def overhead_of(self, rewritten: SizedModel, *, within_if: bool = False) -> float:
        """A kernel two bodies down no longer finds its weight, and so packs it in each run."""
        if math.isinf(self.seconds):
            return 0.0
        depths = list(_depths(rewritten.model.ir.graph, int(within_if)))
        deep = (node for node, depth in depths if depth > 1 and not is_operator(node, "Conv"))
        packing_seconds = _PACKING_READS * _reading_seconds(rewritten, deep)
        loops = sum(is_operator(node, "Scan") for node, _ in depths)
        return self.overhead(len(depths) - self.nodes, loops) + packing_seconds / self.seconds


def small_run(sized: SizedModel) -> SmallRun:
    """Where no request is smaller than the sample, nothing can slow one."""
    nodes = [node for node, _ in _depths(sized.model.ir.graph, 0)]
    shares: defaultdict[str, float] = defaultdict(lambda: 1.0)
    for axis in dynamic_axes(sized):
        shares[axis.input] *= axis.small_length / axis.length if axis.length else 1
    if (share := min(shares.values(), default=1)) == 1:
        return SmallRun(len(nodes), math.inf)
    computing_seconds = share * sum(node.cost for node in sized.graph.nodes) / FLOPS_PER_SECOND
    kernel_seconds = max(_reading_seconds(sized, nodes), computing_seconds)
    return SmallRun(len(nodes), _CALL_SECONDS + len(nodes) * _DISPATCH_SECONDS + kernel_seconds)


def _reading_seconds(sized: SizedModel, nodes: Iterable[ir.Node]) -> float:
    """Of the weights that the nodes read whole."""
    constants = constant_values(sized.model.ir)
    readers = (n for n in nodes if not has_trait(n, Trait.GATHER) and n.outputs[0] not in constants)
    weights = {value for node in readers for value in node.inputs if value in constants}
    weight_bytes = sum(sized.env[value].nbytes for value in weights if value in sized.env)
    return weight_bytes / _WEIGHT_BYTES_PER_SECOND


def _depths(graph: ir.Graph, depth: int) -> Iterator[tuple[ir.Node, int]]:
    """Each node that runs, with the number of bodies around it."""
    for node in filterfalse(is_constant, graph):
        yield node, depth
        for body in bodies(node):
            yield from _depths(body, depth + 1)
