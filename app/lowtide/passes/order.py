"""Reorder nodes so that fewer bytes are live at once. No node is run twice.

Heuristics give a start, which an exact search improves one segment at a time.

Postcondition: each node runs once, after all that it reads and all that its `after` names.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

from lowtide.contract.quantities import format_bytes
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.lifetimes import Schedule, listed
from lowtide.passes.base import Applied, Constraints, Pass, Proposal
from lowtide.passes.program import (
    SKIP_CONNECTION,
    GraphProgram,
    Positions,
    dataflow_of,
    positions_of,
    schedule_at,
)
from lowtide.solvers.effort import Effort
from lowtide.solvers.order_heuristics import least_peak_order
from lowtide.solvers.segments import Allowance, Block, Task, least_peak, profile

_QUICK_TRIES = 30_000
_MOST_TRIES = 1_000_000
_QUICK = Effort(iterations=_QUICK_TRIES)
_TIME_SHARE = 0.1


@dataclass(frozen=True)
class Order(Pass[GraphProgram, Positions]):
    name = "order"
    parameters = Positions

    is_brief: bool = False

    def warm_up(self, program: GraphProgram) -> None:
        warm_up_ordering()

    def propose(
        self, program: GraphProgram, constraints: Constraints
    ) -> Iterator[Proposal[Positions]]:
        """The searched order, and then the heuristics', which may pack better."""
        graph, in_place = program.graph, "in_place" in constraints.enabled
        effort = constraints.effort.brief(_QUICK_TRIES) if self.is_brief else constraints.effort
        for order in good_orders(graph, effort.share(_TIME_SHARE), in_place=in_place):
            yield Proposal(positions_of(graph, order))

    def apply(self, program: GraphProgram, parameters: Positions) -> Applied[GraphProgram]:
        ordered = program.scheduled(schedule := schedule_at(program.graph, parameters))
        if schedule == program.schedule:
            return Applied(ordered, "No order tried has a lower peak than the listed one.")
        old, new = format_bytes(program.peak_bytes), format_bytes(ordered.peak_bytes)
        return Applied(ordered, f"Reordered the nodes: the planned peak goes from {old} to {new}.")


@cache
def warm_up_ordering() -> None:
    best_order(SKIP_CONNECTION)


def best_order(graph: CostGraph, effort: Effort = _QUICK) -> Schedule:
    """The order with the least peak found, by default in a fraction of a second.

    The listed order wins ties.
    """
    return good_orders(graph, effort, in_place=False)[0]


def good_orders(graph: CostGraph, effort: Effort, *, in_place: bool) -> list[Schedule]:
    """The best first. None peaks higher than the listed order."""
    positions = least_peak_order(dataflow_of(graph), effort.deadline.with_grace())
    start = schedule_at(graph, positions.tolist())
    if in_place:  # The heuristics know nothing of it.
        start = min(listed(graph), start, key=partial(order_peak_bytes, graph, in_place=True))
    return list(dict.fromkeys([_searched(graph, start, effort, in_place=in_place), start]))


def order_peak_bytes(graph: CostGraph, order: Schedule, *, in_place: bool) -> int:
    tasks = _tasks(graph, order, in_place=in_place)
    return max(profile(tasks, range(len(tasks)))[1], default=0)


def _searched(graph: CostGraph, start: Schedule, effort: Effort, *, in_place: bool) -> Schedule:
    allowance = Allowance(min(effort.iterations or _MOST_TRIES, _MOST_TRIES), effort.deadline)
    if allowance.is_spent:
        return start
    order = least_peak(_tasks(graph, start, in_place=in_place), allowance)
    return tuple(start[at] for at in order)


def _tasks(graph: CostGraph, order: Schedule, *, in_place: bool) -> list[Task]:
    by_name = {node.name: node for node in graph.nodes}
    nodes = [by_name[name] for name in order]
    number = {name: at for at, name in enumerate(order)}
    maker = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    blocks = _blocks(graph)
    returned = {blocks[name] for name in graph.outputs if name in blocks}
    kept = returned | {blocks[name] for node in nodes for name in node.inputs if name in blocks}
    overwrites = graph.overwrites if in_place else {}

    def freeable(names: tuple[str, ...]) -> tuple[Block, ...]:
        found = dict.fromkeys(blocks[name] for name in names if name in blocks)
        return tuple(block for block in found if block not in returned)

    def task(node: Node) -> Task:
        needs = {maker[name] for name in node.inputs if name in maker}
        own = [blocks[name] for name in node.outputs if graph.values[name].alias_of is None]
        return Task(
            needs=tuple(needs.union(number[name] for name in node.after)),
            holds=freeable(node.inputs),
            written_bytes=sum(size for _, size in own),
            kept_bytes=sum(size for block, size in own if (block, size) in kept),
            overwrites=tuple(freeable(overwrites[n]) for n in node.outputs if n in overwrites),
        )

    return list(map(task, nodes))


def _blocks(graph: CostGraph) -> dict[str, Block]:
    """The storage behind each value, except the caller's."""
    own = {name: (at, graph.values[name].size_bytes) for at, name in enumerate(graph.storage)}
    return {name: own[owner] for name, owner in graph.storage.items()}
