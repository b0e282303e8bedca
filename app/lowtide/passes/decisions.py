"""What a search decided, in a form that holds for every graph of the same structure.

Nothing here is a name or a weight: nodes, kernels and buffers go by their positions.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule

Positions = tuple[int, ...]


@dataclass(frozen=True)
class Chunking:
    policy: Mapping[str, bool | int | float]
    """The fields of a `Policy`."""
    prepared: bool


@dataclass(frozen=True)
class Pinning:
    schedule: Positions
    gates: Positions
    """Those that were kept, among all that could be dropped."""


@dataclass(frozen=True)
class EdgePlace:
    """The `value`-th value that kernel `source` makes, as kernel `target` reads it."""

    source: int
    value: int
    target: int


@dataclass(frozen=True)
class Fusion:
    most_inputs: int
    order: Positions
    rounds: tuple[tuple[EdgePlace, ...], ...] = ()
    """The edges to recompute. Each round's places are in the program that the last one left."""


@dataclass(frozen=True)
class Verdict:
    """How a tournament in onnxruntime ended."""

    reference_won: bool
    release: str | None
    fits_budget: bool
    small_overhead: float


@dataclass(frozen=True)
class Placement:
    offsets: tuple[int, ...]
    least_bytes: int


@dataclass(frozen=True)
class Decisions:
    """Those that led to the plan that won. What lost is left out."""

    chunk: Chunking | None = None
    pin: Pinning | None = None
    verdict: Verdict | None = None
    fuse: Fusion | None = None
    order: Positions = ()
    recompute: Positions = ()
    pack: Placement = Placement((), 0)


def positions_of(graph: CostGraph, schedule: Schedule) -> Positions:
    position = {node.name: at for at, node in enumerate(graph.nodes)}
    return tuple(position[name] for name in schedule)


def schedule_at(graph: CostGraph, positions: Iterable[int]) -> Schedule:
    return tuple(graph.nodes[at].name for at in positions)
