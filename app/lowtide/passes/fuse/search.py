"""Chooses the edges to recompute.

A round frees the largest value whose edges are all candidates. It tries that at every step of the
peak at once, which suits a model of like layers, and then at the first such step, value by value.
A round must lower the peak, or leave fewer steps at it. Rounds after the last one that lowered the
peak are dropped. Each trial is judged by the buffers of the whole program.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from lowtide.contract.results import EdgeType, RecomputedEdge
from lowtide.passes.decisions import EdgePlace
from lowtide.passes.fuse.cloning import Cloner
from lowtide.passes.fuse.edges import Edge, Edges
from lowtide.passes.fuse.kernel_graph import KernelGraph
from lowtide.solvers.deadline import Deadline


@dataclass(frozen=True)
class Limits:
    threshold_bytes: Mapping[EdgeType, int | None]
    budget_bytes: int | None
    most_cost: float
    deadline: Deadline

    def admits(self, edge: Edge) -> bool:
        return edge.saved_bytes >= max(self.threshold_bytes[edge.type] or 0, 1)


@dataclass(frozen=True)
class Recomputation:
    program: KernelGraph
    edges: tuple[RecomputedEdge, ...] = ()
    rounds: tuple[tuple[EdgePlace, ...], ...] = ()


def recompute_edges(program: KernelGraph, cloner: Cloner, limits: Limits) -> Recomputation:
    best = current = Recomputation(program)
    while best.program.peak_bytes > (limits.budget_bytes or 0):
        if (lowered := _round(current, cloner, limits)) is None:
            break
        current = lowered
        if current.program.peak_bytes < best.program.peak_bytes:
            best = current
    return best


def repeat_rounds(
    program: KernelGraph, cloner: Cloner, rounds: Iterable[Iterable[EdgePlace]]
) -> Recomputation:
    """An earlier search's `rounds`, on a program of the same structure."""
    current = Recomputation(program)
    for places in rounds:
        edges = list(map(Edges(current.program).at, places))
        if (applied := _applied(current, edges, cloner)) is None:
            raise ValueError("An edge can't be recomputed in this program.")
        current = applied
    return current


def _round(start: Recomputation, cloner: Cloner, limits: Limits) -> Recomputation | None:
    index = Edges(start.program)
    for edges in _proposals(start.program, index, limits):
        if limits.deadline.has_passed:
            break
        if trial := _applied(start, edges, cloner):
            is_lower = _height(trial.program) < _height(start.program)
            if is_lower and trial.program.cost <= limits.most_cost:
                return replace(trial, rounds=(*start.rounds, tuple(map(index.place_of, edges))))
    return None


def _proposals(program: KernelGraph, edges: Edges, limits: Limits) -> Iterator[list[Edge]]:
    def candidates(step: int) -> Iterator[list[Edge]]:
        return (cut for cut in edges.cuts(step) if all(map(limits.admits, cut)))

    _, steps = program.peak_steps
    if len(steps) > 1:
        largest = (edge for step in steps for edge in next(candidates(step), []))
        yield list({(edge.value, edge.target): edge for edge in largest}.values())
    yield from candidates(steps[0])


def _applied(start: Recomputation, edges: list[Edge], cloner: Cloner) -> Recomputation | None:
    if (done := cloner.recomputed(start.program, edges)) is None:
        return None
    program, records = done
    return Recomputation(program.pruned(), (*start.edges, *records))


def _height(program: KernelGraph) -> tuple[int, int]:
    peak_bytes, steps = program.peak_steps
    return peak_bytes, len(steps)
