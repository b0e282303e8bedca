"""Drops the gates that a schedule's peak does not need.

They are dropped half at a time while the simulated peak stays: about k log n walks to keep k of n.
In a deep model k grows with the layers, and so does each walk. Like gates therefore go together
first, and the walks spent on single gates are limited.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable

from lowtide.graph.costs import CostGraph
from lowtide.passes.gates import Gate
from lowtide.solvers.deadline import Deadline

_MOST_WALKS = 128


def needed_gates(
    gates: list[Gate], graph: CostGraph, suffice: Callable[[list[Gate]], bool], deadline: Deadline
) -> list[Gate]:
    """`suffice` tells whether some of the gates keep the peak. All of them together do."""
    if 2 * len(gates) > _MOST_WALKS:
        gates = _fewest(_like_gates(gates, graph), suffice, deadline, math.inf)
    return _fewest([[gate] for gate in gates], suffice, deadline, _MOST_WALKS)


def _like_gates(gates: list[Gate], graph: CostGraph) -> list[list[Gate]]:
    """Those between the same operators, on values of the same forms."""
    ops = {node.name: node.op for node in graph.nodes}
    makers = {name: node.op for node in graph.nodes for name in node.outputs}
    kinds = defaultdict(list)
    for gate in gates:
        ends = ((makers.get(name), graph.forms.get(name)) for name in (gate.held, gate.awaited))
        kinds[ops.get(gate.reader), *ends].append(gate)
    return list(kinds.values())


def _fewest(
    units: list[list[Gate]], suffice: Callable[[list[Gate]], bool], deadline: Deadline, walks: float
) -> list[Gate]:
    """Large groups are tried first, so that a search that is cut short has dropped the most."""
    kept, doubted = [gate for unit in units for gate in unit], deque([units])
    while doubted and (walks := walks - 1) >= 0 and not deadline.has_passed:
        group = doubted.popleft()
        dropped = {gate for unit in group for gate in unit}
        if suffice(rest := [gate for gate in kept if gate not in dropped]):
            kept = rest
        elif half := len(group) // 2:
            doubted += group[:half], group[half:]
    return kept
