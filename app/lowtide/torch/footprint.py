"""What one graph's schedule takes in each phase of a step, read from its cost graph.

The rest of a step runs between a graph's two passes, so what counts besides its peak is how much it
holds there.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lowtide.torch.lowering import BARRIER, Document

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


def usage(graph: Document, schedule: Sequence[str], traced: Document) -> Usage:
    """`traced` is the graph before it was chunked."""
    barrier = _barrier(graph)
    return Usage(
        planned=footprint(graph, schedule),
        baseline=footprint(traced, [node["name"] for node in traced["nodes"]]),
        least_held_bytes=_least_held_bytes(graph),
        boundary_bytes=_bytes(graph, [*barrier["inputs"], *barrier["outputs"]]),
    )


def constrained(graph: Document, allowance: Allowance | None) -> Document:
    """The graph, such that a schedule within the allowed peak also holds no more than is allowed.

    The barrier gets scratch space that fills the rest of the peak. A limit that may be out of reach
    is raised, or the solver would let the peak miss its own by as much.
    """
    if allowance is None or allowance.held_bytes is None:
        return graph
    barrier = _barrier(graph)
    held_bytes = max(allowance.held_bytes, _least_held_bytes(graph))
    rest_bytes = max(0, allowance.peak_bytes - held_bytes - _bytes(graph, barrier["outputs"]))
    widened = {**barrier, "outputs": [*barrier["outputs"], _REST]}
    return {
        **graph,
        "values": {**graph["values"], _REST: {"bytes": rest_bytes}},
        "nodes": [widened if node is barrier else node for node in graph["nodes"]],
    }


def footprint(graph: Document, schedule: Sequence[str]) -> Footprint:
    live_bytes = list(_live_bytes_from_last(graph, schedule))[::-1]
    cut = schedule.index(BARRIER)
    held_bytes = live_bytes[cut] - _bytes(graph, _barrier(graph)["outputs"])
    return Footprint(max(live_bytes[:cut], default=0), held_bytes, max(live_bytes[cut:]))


def _live_bytes_from_last(graph: Document, schedule: Sequence[str]) -> Iterator[int]:
    nodes = {node["name"]: node for node in graph["nodes"]}
    live = set(graph["outputs"])
    total_bytes = _bytes(graph, live)
    for node in map(nodes.__getitem__, reversed(schedule)):
        touched = {*node["inputs"], *node["outputs"]}
        total_bytes += _bytes(graph, touched - live)
        yield total_bytes
        total_bytes -= _bytes(graph, node["outputs"])
        live |= touched
        live.difference_update(node["outputs"])


def _least_held_bytes(graph: Document) -> int:
    nodes = graph["nodes"]
    cut = nodes.index(_barrier(graph))
    needed = {*graph["outputs"], *(name for node in nodes[cut:] for name in node["inputs"])}
    held: list[str] = []
    for node in reversed(nodes[:cut]):
        if not node["recompute"]:
            held += needed.intersection(node["outputs"])
        elif not needed.isdisjoint(node["outputs"]):
            needed.update(node["inputs"])
    return _bytes(graph, {*held, *nodes[cut]["inputs"]})


def _barrier(graph: Document) -> Document:
    nodes: list[Document] = graph["nodes"]
    return next(node for node in nodes if node["name"] == BARRIER)


def _bytes(graph: Document, names: Iterable[str]) -> int:
    """The graph's inputs have no size: they are the caller's, or another graph's outputs.

    Nor does the stand-in for the rest of the step count as the graph's own.
    """
    values = graph["values"]
    return sum(values[name]["bytes"] for name in names if name in values and name != _REST)
