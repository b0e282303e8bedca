"""Chooses the edges to recompute.

Each round takes the first step at the peak, and frees the largest value there whose edges are all
candidates. A round must lower the peak, or leave fewer steps at it, as in a model of like layers.
Rounds after the last one that lowered the peak are dropped. A trial takes time linear in the graph.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from lowtide.contract.results import EdgeType, RecomputedEdge
from lowtide.passes.kernels.cloning import Cloner
from lowtide.passes.kernels.edges import Edge, Edges
from lowtide.passes.kernels.program import Program


@dataclass(frozen=True)
class Limits:
    threshold_bytes: Mapping[EdgeType, int | None]
    budget_bytes: int | None
    most_cost: float
    deadline: float

    def admits(self, edge: Edge) -> bool:
        return edge.saved_bytes >= max(self.threshold_bytes[edge.type] or 0, 1)


@dataclass(frozen=True)
class Rewrite:
    program: Program
    edges: tuple[RecomputedEdge, ...] = ()


def recompute_edges(program: Program, cloner: Cloner, limits: Limits) -> Rewrite:
    best = current = Rewrite(program)
    while best.program.peak_bytes > (limits.budget_bytes or 0):
        if (lowered := _round(current, cloner, limits)) is None:
            break
        current = lowered
        if current.program.peak_bytes < best.program.peak_bytes:
            best = current
    return best


def _round(start: Rewrite, cloner: Cloner, limits: Limits) -> Rewrite | None:
    _, steps = start.program.peak_steps
    for edges in Edges(start.program).cuts(steps[0]):
        if time.monotonic() > limits.deadline:
            break
        if all(map(limits.admits, edges)) and (trial := _applied(start, edges, cloner)):
            is_lower = _height(trial.program) < _height(start.program)
            if is_lower and trial.program.cost <= limits.most_cost:
                return trial
    return None


def _applied(start: Rewrite, edges: list[Edge], cloner: Cloner) -> Rewrite | None:
    program, records = start.program, start.edges
    for edge in edges:
        if (done := cloner.recomputed(program, edge)) is None:
            return None
        program, records = done[0], (*records, done[1])
    return Rewrite(program.pruned(), records)


def _height(program: Program) -> tuple[int, int]:
    peak_bytes, steps = program.peak_steps
    return peak_bytes, len(steps)
