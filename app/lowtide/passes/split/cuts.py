"""Finds the best cut of a model for each of several orders of its nodes.

Parallel branches are interleaved in one order and follow each other in another, so their cuts
differ. Each order becomes a chain of steps, which `solvers/partition` divides.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import numpy as np

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.split.analysis import Analysis, Weight, analyze
from lowtide.solvers.dataflow import ints_of
from lowtide.solvers.jit import Ints
from lowtide.solvers.partition import Chain, best_bounds, held_bytes
from lowtide.solvers.walks import post_order

Order = tuple[Node, ...]

_Needs = Mapping[str, list[Node]]

_Block = str | Weight
"""A value with storage of its own, or a weight."""


class TooFewPlaces(BadInput):
    """The model can't be cut into so many stages."""


@dataclass(frozen=True)
class Part:
    nodes: Order
    weights: frozenset[Weight]
    held_bytes: int
    """Its weights, and the peak of its activations."""

    @property
    def weight_bytes(self) -> int:
        return sum(weight.size_bytes for weight in self.weights)

    @property
    def cost(self) -> float:
        return math.fsum(node.cost for node in self.nodes)


@dataclass(frozen=True, eq=False)
class Cut:
    analysis: Analysis
    parts: tuple[Part, ...]
    crossing_bytes: tuple[int, ...]

    @property
    def largest_bytes(self) -> int:
        return max(part.held_bytes for part in self.parts)

    @property
    def rank(self) -> tuple[int, int]:
        return self.largest_bytes, sum(self.crossing_bytes)


def best_cuts(
    model: OnnxModel,
    inputs: Mapping[str, TensorInfo],
    traced: Mapping[str, TensorInfo],
    stages: int,
) -> list[Cut]:
    """The best cut of each order that has room for the stages, the listed order's first."""
    analysis = analyze(model, inputs, traced)
    if (count := len(analysis.graph.nodes)) < stages:
        raise TooFewPlaces(
            f"The model can't be cut into {stages} stages: its outputs need only "
            f"{counted(count, 'node')}, apart from those that make constants, and a loop or a "
            f"branch is not cut inside. {_advice(count)}"
        )
    chains = [(order, *_chain_of(analysis, order)) for order in _orders_of(analysis.graph)]
    if (most := max(len(chain.cost) for _, chain, _ in chains)) < stages:
        raise TooFewPlaces(
            f"The model can't be cut into {stages} stages: it has {counted(most - 1, 'place')} "
            "for a cut. Anywhere else, a value would cross that has no known type and rank, has "
            f"a type that numpy lacks, or is inside a quantized operator. {_advice(most)}"
        )
    return [
        _cut(analysis, order, chain, places, stages)
        for order, chain, places in chains
        if len(chain.cost) >= stages
    ]


def _advice(most: int) -> str:
    return f"Ask for at most {most} stages." if most > 1 else "Leave out the option stages."


def _cut(analysis: Analysis, order: Order, chain: Chain, places: list[int], stages: int) -> Cut:
    def part(start: int, end: int) -> Part:
        nodes = order[places[start] : places[end]]
        returned = analysis.returned_weights if places[end] == len(order) else frozenset()
        weights = returned.union(*(analysis.weights[node.name] for node in nodes))
        return Part(nodes, weights, held_bytes(chain, start, end))

    bounds = best_bounds(chain, stages)
    parts = tuple(part(start, end) for start, end in pairwise(bounds))
    return Cut(analysis, parts, tuple(chain.crossing_bytes[bounds[1:-1]].tolist()))


def _orders_of(graph: CostGraph) -> list[Order]:
    """The distinct orders to try, the listed one first."""
    needs = _needs(graph)
    orders = (graph.nodes, _depth_first(graph, needs), _by_depth(graph, needs))
    return list(dict.fromkeys(orders))


def _needs(graph: CostGraph) -> _Needs:
    """Each node's predecessors. A random operator also follows the random one before it."""
    maker = {name: node for node in graph.nodes for name in node.outputs}
    draws = [node for node in graph.nodes if not node.recompute]
    earlier = {later.name: [node] for node, later in pairwise(draws)}
    return {
        node.name: [*earlier.get(node.name, ()), *(maker[n] for n in node.inputs if n in maker)]
        for node in graph.nodes
    }


def _depth_first(graph: CostGraph, needs: _Needs) -> Order:
    """Each node runs only when an output has to wait for it."""
    returned = set(graph.outputs)
    finals = [node for node in graph.nodes if not returned.isdisjoint(node.outputs)]
    return tuple(post_order(finals, lambda node: needs[node.name]))


def _by_depth(graph: CostGraph, needs: _Needs) -> Order:
    """Each node runs as soon as it can."""
    depth: dict[str, int] = {}
    for node in graph.nodes:
        depth[node.name] = 1 + max((depth[each.name] for each in needs[node.name]), default=0)
    return tuple(sorted(graph.nodes, key=lambda node: depth[node.name]))


def _chain_of(analysis: Analysis, order: Order) -> tuple[Chain, list[int]]:
    """The order as the solver's arrays, and the positions in it at which a cut is allowed.

    The chain has a moment for each node, and a step for each run of nodes that can't be cut.
    """
    spans = _spans(order)
    barred = _totals_across(
        order, ((s, 1) for name, s in spans.items() if name not in analysis.cuttable)
    )
    crossing = _totals_across(
        order, ((span, analysis.size_bytes[name]) for name, span in spans.items())
    )
    places = np.flatnonzero(barred == 0)
    touched = _touched(analysis, order)
    lifetimes = _lifetimes(analysis, order, touched)
    number = {block: at for at, block in enumerate(lifetimes)}
    work = np.array([0.0, *accumulate(node.cost for node in order)])
    return Chain(
        touch_start=ints_of(accumulate(map(len, touched), initial=0))[places],
        touches=ints_of(number[block] for block in chain.from_iterable(touched)),
        lower=ints_of(life.start for life in lifetimes.values()),
        upper=ints_of(life.stop for life in lifetimes.values()),
        size_bytes=ints_of(
            block.size_bytes if isinstance(block, Weight) else analysis.size_bytes[block]
            for block in lifetimes
        ),
        crossing_bytes=crossing[places],
        cost=np.diff(work[places]),
    ), places.tolist()


def _spans(order: Order) -> dict[str, range]:
    """For each value that a node makes and another reads, the cuts that come between the two."""
    made = {name: at for at, node in enumerate(order) for name in node.outputs}
    read = {name: at for at, node in enumerate(order) for name in node.inputs if name in made}
    return {name: range(made[name] + 1, last + 1) for name, last in read.items()}


def _totals_across(order: Order, amounts: Iterable[tuple[range, int]]) -> Ints:
    """For each position in the order, the sum of the amounts whose spans cover it."""
    changes = np.zeros(len(order) + 1, np.int64)
    for span, amount in amounts:
        changes[span.start] += amount
        changes[span.stop] -= amount
    return changes.cumsum()


def _touched(analysis: Analysis, order: Order) -> list[list[_Block]]:
    """The blocks that each node uses. The last node also gets the outputs that no node makes."""
    graph = analysis.graph
    storage = _storage(analysis)

    def blocks(names: Iterable[str]) -> Iterator[str]:
        return (storage[name] for name in names if name in storage)

    touched: list[list[_Block]] = [
        [*blocks(node.inputs), *blocks(node.outputs), *analysis.weights[node.name]]
        for node in order
    ]
    touched[-1] += [*blocks(set(graph.outputs) & set(graph.inputs)), *analysis.returned_weights]
    return touched


def _storage(analysis: Analysis) -> dict[str, str]:
    storage: dict[str, str] = {}
    for name in analysis.size_bytes:
        storage[name] = storage.get(analysis.graph.values[name].alias_of or "", name)
    return storage


def _lifetimes(
    analysis: Analysis, order: Order, touched: list[list[_Block]]
) -> dict[_Block, range]:
    storage = _storage(analysis)
    returned = {storage.get(name) for name in analysis.graph.outputs}
    made: dict[_Block, int] = {name: at for at, node in enumerate(order) for name in node.outputs}
    last = {block: at for at, blocks in enumerate(touched) for block in blocks}
    return {
        block: range(
            made.get(block, 0),
            len(order) if isinstance(block, Weight) or block in returned else at + 1,
        )
        for block, at in last.items()
    }
