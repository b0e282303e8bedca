"""Chooses what to keep and what to recompute across one step, for the whole graph at once.

Put a price on each byte that is kept while a given node runs. A value that is needed later is
either kept, at that price, or its maker runs again, at its cost, and then needs its own inputs.
The cheapest choice is a minimum cut. Rising prices trace the trade of memory against cost, which
gives starts that no local search would find on a deep graph, and lower bounds on any schedule.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowtide.solvers.dataflow import Dataflow, reads_of, row_numbers, trace
from lowtide.solvers.effort import Deadline
from lowtide.solvers.jit import Flags, Floats, Ints, compiled
from lowtide.solvers.recompute.maxflow import SINK, SOURCE, Network, min_cut, network_of

_EARLY_PREMIUM = 0.02
"""Like layers would all flip at one price. Early values wait longest, so they go first."""


@dataclass(frozen=True)
class Moment:
    """While `node` runs, the nodes in `later` have not run, and running the others costs `cost`."""

    flow: Dataflow
    node: int
    later: Flags
    cost: Floats

    @cached_property
    def at_hand(self) -> Flags:
        """The node's own inputs and outputs, which are live whatever is chosen."""
        at_hand: Flags = self.flow.maker == self.node
        at_hand[reads_of(self.flow, self.node)] = True
        return at_hand

    @cached_property
    def prices(self) -> tuple[float, float]:
        """The range of prices that matters: from recomputing nothing to recomputing everything."""
        costs = self.cost[np.isfinite(self.cost) & (self.cost > 0)]
        sizes = self.flow.size_bytes[self.flow.size_bytes > 0]
        if not len(costs) or not len(sizes):
            return 1.0, 1.0
        return costs.min() / sizes.max() / 2, 2 * costs.sum() / float(np.median(sizes))

    def cut(self, price: float | Floats, deadline: Deadline) -> tuple[float, Flags] | None:
        """The least total of prices and costs, and the nodes to run again. None at the deadline."""
        if deadline.has_passed:
            return None
        kept = np.where(self.at_hand, 0.0, price * self.flow.size_bytes)
        endless = np.full(len(self._network.head) // 2 - len(kept) - len(self.cost), np.inf)
        found = min_cut(self._network, np.concatenate([kept, self.cost, endless]), deadline)
        return found and (found[0], found[1][2 : 2 + len(self.cost)])

    @cached_property
    def _network(self) -> Network:
        flow, count = self.flow, len(self.cost)
        nodes, values = 2 + np.arange(count), 2 + count + np.arange(len(flow.maker))
        readers = row_numbers(flow.read_start)
        reads = np.concatenate([flow.reads, flow.outputs])
        needers = np.where(self.later[readers], SOURCE, nodes[readers])
        needers = np.concatenate([needers, np.full(len(flow.outputs), SOURCE)])
        existing = ~self.later[flow.maker[reads]]
        tails = np.concatenate([values, nodes, needers[existing]])
        heads = np.concatenate([nodes[flow.maker], np.full(count, SINK), values[reads[existing]]])
        return network_of(2 + count + len(values), tails, heads)


class PeakCut:
    """Schedules that keep an order, and make values again after its peak."""

    def __init__(self, flow: Dataflow, order: Ints) -> None:
        self._order, self._step = order, int(trace(flow, order).live_bytes.argmax())
        position = np.argsort(order)
        cost = np.where(flow.repeatable, flow.cost + _least_cost(flow), np.inf)
        self.moment = Moment(flow, int(order[self._step]), position > self._step, cost)
        self._premium = 1 + _EARLY_PREMIUM * (1 - position[flow.maker] / (self._step + 1))

    def schedule(self, price: float, deadline: Deadline) -> Ints | None:
        if (found := self.moment.cut(price * self._premium, deadline)) is None:
            return None
        again, steps = found[1], np.empty(2 * len(self._order), np.int64)
        return steps[: _remake_on_demand(self.moment.flow, self._order, self._step, again, steps)]


def _least_cost(flow: Dataflow) -> float:
    """So that a free node runs again only for a gain."""
    return float(flow.cost.mean()) * 1e-9 or 1e-9


@compiled
def _remake_on_demand(flow: Dataflow, order: Ints, cut: int, again: Flags, steps: Ints) -> int:
    """After the cut, each node of `again` runs just before the first that needs it."""
    count = 0
    stack = np.empty(len(flow.reads) + len(flow.outputs) + 2 * len(order) + 1, np.int64)
    for step in range(len(order) + 1):
        depth = 0
        if step > cut:
            for value in reads_of(flow, order[step]) if step < len(order) else flow.outputs:
                stack[depth] = flow.maker[value]
                depth += 1
        while depth:
            depth -= 1
            node = stack[depth]
            if node < 0:
                steps[count] = ~node
                count += 1
            elif again[node]:
                again[node], stack[depth] = False, ~node
                depth += 1
                for value in reads_of(flow, node):
                    stack[depth] = flow.maker[value]
                    depth += 1
        if step < len(order):
            steps[count] = order[step]
            count += 1
    return count
