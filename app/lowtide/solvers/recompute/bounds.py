"""Lower bounds on peak and cost that hold for every order and every recomputation.

When a node first runs, its ancestors have run and its descendants have not. So for any price p,
`extra cost + p * peak` is at least p times the node's own values plus that moment's minimum cut.

A bound costs a few dozen minimum cuts for each node that is asked.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lowtide.solvers.dataflow import Dataflow, reads_of, row_numbers
from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Flags, Ints, compiled
from lowtide.solvers.recompute.cuts import Moment

_GOLDEN_STEPS = 22
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class _Witness:
    """The first run of one node, which every schedule must contain."""

    moment: Moment
    own_bytes: int
    totals: dict[float, float] = field(default_factory=dict)

    def total(self, price: float, deadline: Deadline) -> float:
        """The minimum cut at a price. If the deadline comes first, 0 stands in as its bound."""
        if price not in self.totals and (found := self.moment.cut(price, deadline)):
            self.totals[price] = found[0]
        return self.totals.get(price, 0.0)


class Bounds:
    """A deadline makes a bound weaker, but never wrong."""

    def __init__(self, flow: Dataflow, nodes: Iterable[int], deadline: Deadline) -> None:
        """`flow` has no views. `nodes` are where the peak is likely to be."""
        own = _own_bytes(flow)
        self._witnesses = [_witness(flow, n, int(own[n])) for n in {*nodes, int(own.argmax())}]
        floors = (_unavoidable_bytes(witness, deadline) for witness in self._witnesses)
        self.floor_bytes = max(int(flow.size_bytes[flow.outputs].sum()), *floors)

    def extra_cost(self, peak_bytes: int, deadline: Deadline) -> float:
        """The least extra cost of any schedule that peaks no higher."""

        def bound(witness: _Witness, price: float) -> float:
            return witness.total(price, deadline) - price * (peak_bytes - witness.own_bytes)

        return max(0.0, *(_highest(partial(bound, w), w.moment.prices) for w in self._witnesses))

    def peak_bytes(self, extra_cost: float, deadline: Deadline) -> int:
        """The lowest peak of any schedule that costs no more."""

        def bound(witness: _Witness, price: float) -> float:
            return witness.own_bytes + (witness.total(price, deadline) - extra_cost) / price

        witnesses = self._witnesses if math.isfinite(extra_cost) else []
        found = (_highest(partial(bound, w), w.moment.prices) for w in witnesses)
        return max([self.floor_bytes, *(math.ceil(size * (1 - 1e-9)) for size in found)])


def _own_bytes(flow: Dataflow) -> Ints:
    """For each node, the bytes of its inputs and its outputs."""
    own = np.zeros(len(flow.cost), np.int64)
    np.add.at(own, row_numbers(flow.read_start), flow.size_bytes[flow.reads])
    np.add.at(own, flow.maker, flow.size_bytes)
    return own


def _witness(flow: Dataflow, node: int, own_bytes: int) -> _Witness:
    earlier, later = np.zeros((2, len(flow.cost)), np.bool_)
    _mark_relatives(flow, node, earlier, later)
    cost = np.where(earlier, np.where(flow.repeatable, flow.cost, np.inf), 0.0)
    return _Witness(Moment(flow, node, later, cost), own_bytes)


def _unavoidable_bytes(witness: _Witness, deadline: Deadline) -> int:
    """What is live at the witness even if recomputation is free."""
    free = replace(witness.moment, cost=np.where(np.isinf(witness.moment.cost), np.inf, 0.0))
    found = free.cut(1.0, deadline)
    return witness.own_bytes + (int(found[0]) if found else 0)


def _highest(function: Callable[[float], float], prices: tuple[float, float]) -> float:
    """Golden-section search over the price's logarithm. Every value met is a valid bound."""
    low, high = map(math.log, prices)
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    for _ in range(_GOLDEN_STEPS):
        if function(math.exp(left)) <= function(math.exp(right)):
            low, left, right = left, right, left + _GOLDEN * (high - left)
        else:
            high, right, left = right, left, right - _GOLDEN * (right - low)
    return max(function(math.exp(left)), function(math.exp(right)))


@compiled
def _mark_relatives(flow: Dataflow, node: int, earlier: Flags, later: Flags) -> None:
    """`earlier` includes the node itself."""
    earlier[node] = True
    for other in range(node, -1, -1):
        if earlier[other]:
            for value in reads_of(flow, other):
                earlier[flow.maker[value]] = True
    for other in range(node + 1, len(later)):
        for value in reads_of(flow, other):
            later[other] |= later[flow.maker[value]] or flow.maker[value] == node
