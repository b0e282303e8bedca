"""What one graph's schedule takes in each phase of a step, read from its cost graph.

The rest of a step runs between a graph's two passes, so what counts besides its peak is how much it
holds there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from lowtide.graph.buffers import live_profile
from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import Schedule, buffers_of
from lowtide.torch.lowering import BARRIER

_REST = "backward().scratch"


@dataclass(frozen=True)
class Footprint:
    forward_bytes: int
    held_bytes: int
    """Between the passes, with the graph's outputs."""
    backward_bytes: int

    @property
    def peak_bytes(self) -> int:
        return max(self.forward_bytes, self.backward_bytes)


@dataclass(frozen=True)
class Usage:
    planned: Footprint
    baseline: Footprint
    """With nothing recomputed."""
    least_held_bytes: int = 0
    """What is held if the backward pass reruns all that it can."""
    boundary_bytes: int = 0
    """The graph's outputs and their gradients, which no schedule can shrink."""


@dataclass(frozen=True)
class Allowance:
    peak_bytes: int
    held_bytes: int | None = None


def footprint(graph: CostGraph, schedule: Schedule) -> Footprint:
    steps, live_bytes = live_profile(buffers_of(graph, schedule))
    cut = schedule.index(BARRIER)
    since_cut = live_bytes[max(int(steps.searchsorted(cut, side="right")) - 1, 0) :]
    return Footprint(
        forward_bytes=int(live_bytes[steps < cut].max(initial=0)),
        held_bytes=int(since_cut[:1].sum()) - _bytes(graph, _barrier(graph).outputs),
        backward_bytes=int(since_cut.max(initial=0)),
    )


def usage(graph: CostGraph, planned: Footprint, baseline: Footprint) -> Usage:
    barrier = _barrier(graph)
    boundary_bytes = _bytes(graph, (*barrier.inputs, *barrier.outputs))
    return Usage(planned, baseline, _least_held_bytes(graph), boundary_bytes)


def constrained(graph: CostGraph, allowance: Allowance | None) -> CostGraph:
    """The graph, such that a schedule within the allowed peak also holds no more than is allowed.

    The barrier gets scratch space that fills the rest of the peak. A limit that may be out of reach
    is raised, or the solver would let the peak miss its own by as much.
    """
    if allowance is None or allowance.held_bytes is None:
        return graph
    barrier = _barrier(graph)
    held_bytes = max(allowance.held_bytes, _least_held_bytes(graph))
    rest = Value(max(0, allowance.peak_bytes - held_bytes - _bytes(graph, barrier.outputs)))
    widened = replace(barrier, outputs=(*barrier.outputs, _REST))
    nodes = tuple(widened if node is barrier else node for node in graph.nodes)
    return replace(graph, values={**graph.values, _REST: rest}, nodes=nodes)


def _least_held_bytes(graph: CostGraph) -> int:
    barrier = _barrier(graph)
    cut = graph.nodes.index(barrier)
    needed = {*graph.outputs, *(name for node in graph.nodes[cut:] for name in node.inputs)}
    held = set(barrier.inputs)
    for node in reversed(graph.nodes[:cut]):
        if not node.recompute:
            held |= needed.intersection(node.outputs)
        elif not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    return _bytes(graph, held)


def _barrier(graph: CostGraph) -> Node:
    return next(node for node in graph.nodes if node.name == BARRIER)


def _bytes(graph: CostGraph, names: Iterable[str]) -> int:
    """The graph's inputs have no size: they are the caller's, or another graph's outputs."""
    return sum(graph.values[name].size_bytes for name in names if name in graph.values)
