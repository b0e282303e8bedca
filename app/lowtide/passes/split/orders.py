"""Orders whose cuts compete. Branches lie side by side in one, and one after another in another."""

from collections.abc import Mapping
from itertools import pairwise

from lowtide.graph.costs import CostGraph, Node
from lowtide.solvers.walks import post_order

Order = tuple[Node, ...]
_Needs = Mapping[str, list[Node]]


def orders_of(graph: CostGraph) -> list[Order]:
    """Each once, and the listed one first."""
    needs = _needs(graph)
    orders = (graph.nodes, _depth_first(graph, needs), _by_depth(graph, needs))
    return list(dict.fromkeys(orders))


def _needs(graph: CostGraph) -> _Needs:
    """Random operators need those before them, so that they keep their order."""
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
