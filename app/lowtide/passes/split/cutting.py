"""The best cut of each order of a model's nodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import counted
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.split.anatomy import Anatomy, anatomy_of
from lowtide.passes.split.chaining import chain_of
from lowtide.passes.split.holdings import Weight
from lowtide.passes.split.orders import Order, orders_of
from lowtide.solvers.partition.chain import Chain, held_bytes
from lowtide.solvers.partition.cuts import best_bounds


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
    anatomy: Anatomy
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
    """One for each order that has room for the stages, the listed order's first."""
    anatomy = anatomy_of(model, inputs, traced)
    if (count := len(anatomy.graph.nodes)) < stages:
        raise TooFewPlaces(
            f"The model can't be cut into {stages} stages: its outputs need only "
            f"{counted(count, 'node')}, apart from those that make constants, and a loop or a "
            f"branch is not cut inside. {_advice(count)}"
        )
    chains = [(order, *chain_of(anatomy, order)) for order in orders_of(anatomy.graph)]
    if (most := max(len(chain.cost) for _, chain, _ in chains)) < stages:
        raise TooFewPlaces(
            f"The model can't be cut into {stages} stages: it has {counted(most - 1, 'place')} "
            "for a cut. Anywhere else, a value would cross that has no known type and rank, has "
            f"a type that numpy lacks, or is inside a quantized operator. {_advice(most)}"
        )
    return [
        _cut(anatomy, order, chain, places, stages)
        for order, chain, places in chains
        if len(chain.cost) >= stages
    ]


def _advice(most: int) -> str:
    return f"Ask for at most {most} stages." if most > 1 else "Leave out the option stages."


def _cut(anatomy: Anatomy, order: Order, chain: Chain, places: list[int], stages: int) -> Cut:
    def part(start: int, end: int) -> Part:
        nodes = order[places[start] : places[end]]
        returned = anatomy.returned_weights if places[end] == len(order) else frozenset()
        weights = returned.union(*(anatomy.weights[node.name] for node in nodes))
        return Part(nodes, weights, held_bytes(chain, start, end))

    bounds = best_bounds(chain, stages)
    parts = tuple(part(start, end) for start, end in pairwise(bounds))
    return Cut(anatomy, parts, tuple(chain.crossing_bytes[bounds[1:-1]].tolist()))
