"""A model in one order, as the arrays that the solver takes."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain

import numpy as np

from lowtide.passes.split.anatomy import Anatomy
from lowtide.passes.split.holdings import Weight
from lowtide.passes.split.orders import Order
from lowtide.solvers.compiling import Ints
from lowtide.solvers.dataflow import ints_of
from lowtide.solvers.partition.chain import Chain

_Block = str | Weight
"""A value with storage of its own, or a weight."""


def chain_of(anatomy: Anatomy, order: Order) -> tuple[Chain, list[int]]:
    """The chain, and where in the order its steps begin and the last one ends.

    A moment is a node. A step is a run of nodes that can't be cut.
    """
    spans = _spans(order)
    barred = _passing(order, ((s, 1) for name, s in spans.items() if name not in anatomy.portable))
    crossing = _passing(order, ((span, anatomy.size_bytes[name]) for name, span in spans.items()))
    places = np.flatnonzero(barred == 0)
    touched = _touched(anatomy, order)
    lives = _lives(anatomy, order, touched)
    number = {block: at for at, block in enumerate(lives)}
    work = np.array([0.0, *accumulate(node.cost for node in order)])
    return Chain(
        touch_start=ints_of(accumulate(map(len, touched), initial=0))[places],
        touches=ints_of(number[block] for block in chain.from_iterable(touched)),
        lower=ints_of(life.start for life in lives.values()),
        upper=ints_of(life.stop for life in lives.values()),
        size_bytes=ints_of(
            block.size_bytes if isinstance(block, Weight) else anatomy.size_bytes[block]
            for block in lives
        ),
        crossing_bytes=crossing[places],
        cost=np.diff(work[places]),
    ), places.tolist()


def _spans(order: Order) -> dict[str, range]:
    """For each value that a node makes and another reads, the cuts that come between the two."""
    made = {name: at for at, node in enumerate(order) for name in node.outputs}
    read = {name: at for at, node in enumerate(order) for name in node.inputs if name in made}
    return {name: range(made[name] + 1, last + 1) for name, last in read.items()}


def _passing(order: Order, amounts: Iterable[tuple[range, int]]) -> Ints:
    changes = np.zeros(len(order) + 1, np.int64)
    for span, amount in amounts:
        changes[span.start] += amount
        changes[span.stop] -= amount
    return changes.cumsum()


def _touched(anatomy: Anatomy, order: Order) -> list[list[_Block]]:
    """By node. The last one also answers for the outputs that no node makes."""
    graph = anatomy.graph
    storage = _storage(anatomy)

    def blocks(names: Iterable[str]) -> Iterator[str]:
        return (storage[name] for name in names if name in storage)

    touched: list[list[_Block]] = [
        [*blocks(node.inputs), *blocks(node.outputs), *anatomy.weights[node.name]] for node in order
    ]
    touched[-1] += [*blocks(set(graph.outputs) & set(graph.inputs)), *anatomy.returned_weights]
    return touched


def _storage(anatomy: Anatomy) -> dict[str, str]:
    storage: dict[str, str] = {}
    for name in anatomy.size_bytes:
        storage[name] = storage.get(anatomy.graph.values[name].alias_of or "", name)
    return storage


def _lives(anatomy: Anatomy, order: Order, touched: list[list[_Block]]) -> dict[_Block, range]:
    storage = _storage(anatomy)
    returned = {storage.get(name) for name in anatomy.graph.outputs}
    made: dict[_Block, int] = {name: at for at, node in enumerate(order) for name in node.outputs}
    last = {block: at for at, blocks in enumerate(touched) for block in blocks}
    return {
        block: range(
            made.get(block, 0),
            len(order) if isinstance(block, Weight) or block in returned else at + 1,
        )
        for block, at in last.items()
    }
