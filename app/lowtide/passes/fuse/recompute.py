"""Lowers the peak of a kernel graph by recomputing the edges between its kernels.

A round frees the largest value whose edges are all candidates. It tries that at every step of the
peak at once, which suits a model of repeated layers, and then at the first such step, value by
value. A round must lower the peak, or leave fewer steps at it. Rounds after the last one that
lowered the peak are dropped. Each trial is judged by the buffers of the whole graph.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import onnx_ir as ir

from lowtide.contract.results import EdgeType, RecomputedEdge
from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.structure import FreshNames, name_of
from lowtide.passes.control_deps import CONTROL_DEP_TYPES, needed_for_inference, proven_lengths
from lowtide.passes.fuse.fusion import FlatModel
from lowtide.passes.fuse.kernel_graph import Kernel, KernelGraph, Op
from lowtide.solvers.effort import Deadline

_ORDERABLE_TYPES = CONTROL_DEP_TYPES | {ir.DataType.FLOAT16}


@dataclass(frozen=True)
class EdgePlace:
    """The `value`-th value that kernel `source` makes, as kernel `target` reads it."""

    source: int
    value: int
    target: int


@dataclass(frozen=True)
class Edge:
    """`gathers` and then `arithmetic` make `value` again, for `target` alone."""

    value: str
    source: str
    target: str
    type: EdgeType
    gathers: tuple[Op, ...]
    arithmetic: tuple[Op, ...]
    saved_bytes: int
    awaited: tuple[str, ...]
    """What copies that run ahead of the target can wait for, the best first."""


@dataclass(frozen=True)
class Recomputation:
    fused: KernelGraph
    edges: tuple[RecomputedEdge, ...] = ()
    rounds: tuple[tuple[EdgePlace, ...], ...] = ()


class Edges:
    """Finds the edges of a kernel graph that could be recomputed, and what each would save."""

    def __init__(self, fused: KernelGraph) -> None:
        self._fused = fused
        self._kernels = fused.kernels
        self._made_at = {name: at for at, k in enumerate(self._kernels) for name in k.made}
        self._read_at: defaultdict[str, list[int]] = defaultdict(list)
        for at, kernel in enumerate(self._kernels):
            for name in kernel.inputs:
                self._read_at[name].append(at)
        buffers = fused.buffers
        self._dead_from = dict(zip(buffers.ids, buffers.upper.tolist(), strict=True))

    def cuts(self, step: int) -> Iterator[list[Edge]]:
        """For each value that is live at the step, the edges that keep it so. Largest first."""
        fused, buffers = self._fused, self._fused.buffers
        rows = np.flatnonzero((buffers.lower <= step) & (step < buffers.upper))
        live = (buffers[row] for row in rows.tolist())
        for buffer in sorted(live, key=lambda each: -each.size):
            if self._kernels[buffer.lower].is_copyable and buffer.id not in fused.outputs:
                targets = [at for at in self._read_at[buffer.id] if at >= step]
                if targets and not any(map(self._is_view, targets)):
                    yield [self._edge(buffer.id, buffer.lower, at) for at in targets]

    def place_of(self, edge: Edge) -> EdgePlace:
        source = self._made_at[edge.value]
        readers = self._read_at[edge.value]
        target = next(at for at in readers if self._kernels[at].name == edge.target)
        return EdgePlace(source, self._kernels[source].made.index(edge.value), target)

    def at(self, place: EdgePlace) -> Edge:
        return self._edge(self._kernels[place.source].made[place.value], place.source, place.target)

    def _edge(self, value: str, source: int, target: int) -> Edge:
        maker = self._kernels[source]
        arithmetic = maker.slice_for([value]) if maker.tiled else ()
        gathers = tuple(self._gathers(arithmetic, target)) if maker.tiled else maker.ops
        copied = Kernel(maker.name, gathers + arithmetic, tiled=False)
        return Edge(
            value=value,
            source=maker.name,
            target=self._kernels[target].name,
            type="long_term" if self._has_indirect_path(source, target) else "short_term",
            gathers=gathers,
            arithmetic=arithmetic,
            saved_bytes=self._fused.size_bytes(value) - self._kept_bytes(copied.inputs, target),
            awaited=self._awaited(source, target),
        )

    def _gathers(self, arithmetic: tuple[Op, ...], target: int) -> Iterator[Op]:
        """Gathered rows are taken again too, where their table is the smaller thing to keep."""
        for name in Kernel("", arithmetic, tiled=True).inputs:
            if name in self._made_at and (maker := self._kernels[self._made_at[name]]).sparse:
                table_bytes = self._kept_bytes(maker.inputs, target)
                if table_bytes < self._kept_bytes((name,), target):
                    yield from maker.ops

    def _kept_bytes(self, names: tuple[str, ...], step: int) -> int:
        """The bytes of those values that would otherwise be dead by that step. Inputs never are."""
        owners = set(map(self._fused.storage, names))
        dead = (
            name for name in owners if name in self._dead_from and self._dead_from[name] <= step
        )
        return sum(map(self._fused.size_bytes, dead))

    def _has_indirect_path(self, source: int, target: int) -> bool:
        """Whether a path leads from the source to the target through another kernel."""
        return any(
            at != source and self._ancestors[at] >> source & 1 for at in self._makers(target)
        )

    @cached_property
    def _ancestors(self) -> list[int]:
        """For each kernel, a bit for itself and for each kernel that it depends on."""
        found: list[int] = []
        for at in range(len(self._kernels)):
            bits = 1 << at
            for maker in self._makers(at):
                bits |= found[maker]
            found.append(bits)
        return found

    def _makers(self, step: int) -> set[int]:
        return {self._made_at[name] for name in self._kernels[step].inputs if name in self._made_at}

    def _awaited(self, source: int, target: int) -> tuple[str, ...]:
        """The target's own latest inputs, and then the results of the step before it."""
        later = [n for n in self._kernels[target].inputs if self._made_at.get(n, -1) > source]
        later.sort(key=lambda name: -self._made_at[name])
        previous = self._fused.graph.nodes[target - 1].outputs if target - 1 > source else ()
        return (*later, *previous)

    def _is_view(self, step: int) -> bool:
        return any(self._fused.values[name].alias_of for name in self._kernels[step].made)


class Cloner:
    """Gives an edge's target a copy of the operators that make the edge's value.

    Elementwise copies go inside a tiled target. They then run when it does, and are never stored.
    Any other copy is a kernel just ahead of the target, with a control dependency on a value made
    shortly before. The copies' names are unique across all trials.
    """

    def __init__(self, flat: FlatModel) -> None:
        self._names = FreshNames(flat.model.ir.graph)
        touched = (v for node in flat.nodes.values() for v in (*reads(node), *node.outputs))
        exempt = needed_for_inference(flat.model.ir, proven_lengths(flat.model.ir, flat.env))
        self.orderable = {
            name_of(value)
            for value in set(touched).difference(*map(reads, exempt))
            if value in flat.env and flat.env[value].dtype in _ORDERABLE_TYPES
        }
        """The values, copies included, that a control dependency can delay or wait for."""

    def recomputed(self, start: Recomputation, edges: Iterable[Edge]) -> Recomputation | None:
        """With copies for these edges, or None if a copy can't be made to run late."""
        values = dict(start.fused.values)
        draft = replace(start.fused, values=values)
        groups = {kernel.name: [kernel] for kernel in draft.kernels}
        records = []
        for edge in edges:
            names = self._fresh_names(edge)
            values.update({new: values[old] for old, new in names.items()})
            if (copied := self._with_copies(draft, groups[edge.target].pop(), edge, names)) is None:
                return None
            kernels, record = copied
            groups[edge.target] += kernels
            records.append(record)
        draft = replace(draft, kernels=tuple(chain.from_iterable(groups.values())))
        return Recomputation(draft.pruned(), (*start.edges, *records))

    def _with_copies(
        self, fused: KernelGraph, target: Kernel, edge: Edge, names: dict[str, str]
    ) -> tuple[tuple[Kernel, ...], RecomputedEdge] | None:
        """The kernels that take the target's place, with the target last."""
        gathers = [self._copy(op, names) for op in edge.gathers]
        arithmetic = tuple(self._copy(op, names) for op in edge.arithmetic)
        ahead = [Kernel(op.step.name, (op,), tiled=False, sparse=True) for op in gathers]
        linked = arithmetic if target.tiled else ()
        if arithmetic and not linked:
            ahead.append(Kernel(arithmetic[-1].step.name, arithmetic, tiled=True))
        awaits = tuple(name for name in edge.awaited if name in self.orderable)[:1]
        if ahead and not awaits:
            return None
        ahead = [replace(each, awaits=awaits) for each in ahead]
        relinked = tuple(_renamed(op, {edge.value: names[edge.value]}) for op in target.ops)
        kernels = (*ahead, replace(target, ops=linked + relinked))
        if any(each.awaits and self.orderable.isdisjoint(each.inputs) for each in kernels):
            return None
        steps = [fused.step(each, read={names[edge.value]}) for each in ahead]
        return kernels, RecomputedEdge(
            source=edge.source,
            target=edge.target,
            value=edge.value,
            type=edge.type,
            saved_bytes=edge.saved_bytes,
            cost=sum(step.cost for step in steps) + sum(op.flops for op in linked),
        )

    def _fresh_names(self, edge: Edge) -> dict[str, str]:
        made = (name for op in edge.gathers + edge.arithmetic for name in op.step.outputs)
        names = {name: self._names.like(f"{name}.again") for name in made}
        self.orderable.update([new for old, new in names.items() if old in self.orderable])
        return names

    def _copy(self, op: Op, names: dict[str, str]) -> Op:
        copy = _renamed(op, names)
        return replace(copy, step=replace(copy.step, name=self._names.like(f"{op.origin}.again")))


def _renamed(op: Op, names: dict[str, str]) -> Op:
    inputs = tuple(names.get(name, name) for name in op.step.inputs)
    outputs = tuple(names.get(name, name) for name in op.step.outputs)
    return replace(op, step=replace(op.step, inputs=inputs, outputs=outputs))


@dataclass(frozen=True)
class Limits:
    threshold_bytes: Mapping[EdgeType, int | None]
    budget_bytes: int | None
    most_cost: float
    deadline: Deadline

    def admits(self, edge: Edge) -> bool:
        return edge.saved_bytes >= max(self.threshold_bytes[edge.type] or 0, 1)


def recompute_edges(fused: KernelGraph, cloner: Cloner, limits: Limits) -> Recomputation:
    best = current = Recomputation(fused)
    while best.fused.peak_bytes > (limits.budget_bytes or 0):
        if (lowered := _round(current, cloner, limits)) is None:
            break
        current = lowered
        if current.fused.peak_bytes < best.fused.peak_bytes:
            best = current
    return best


def repeat_rounds(
    fused: KernelGraph, cloner: Cloner, rounds: Iterable[Iterable[EdgePlace]]
) -> Recomputation:
    """Replays an earlier search's `rounds` on a graph of the same structure."""
    current = Recomputation(fused)
    for places in rounds:
        edges = list(map(Edges(current.fused).at, places))
        if (applied := cloner.recomputed(current, edges)) is None:
            raise ValueError("An edge can't be recomputed in this graph.")
        current = applied
    return current


def _round(start: Recomputation, cloner: Cloner, limits: Limits) -> Recomputation | None:
    index = Edges(start.fused)
    for edges in _proposals(start.fused, index, limits):
        if limits.deadline.has_passed:
            break
        if trial := cloner.recomputed(start, edges):
            is_lower = _height(trial.fused) < _height(start.fused)
            if is_lower and trial.fused.cost <= limits.most_cost:
                return replace(trial, rounds=(*start.rounds, tuple(map(index.place_of, edges))))
    return None


def _proposals(fused: KernelGraph, edges: Edges, limits: Limits) -> Iterator[list[Edge]]:
    def candidates(step: int) -> Iterator[list[Edge]]:
        return (cut for cut in edges.cuts(step) if all(map(limits.admits, cut)))

    _, steps = fused.peak_steps
    if len(steps) > 1:
        largest = (edge for step in steps for edge in next(candidates(step), []))
        yield list({(edge.value, edge.target): edge for edge in largest}.values())
    yield from candidates(steps[0])


def _height(fused: KernelGraph) -> tuple[int, int]:
    peak_bytes, steps = fused.peak_steps
    return peak_bytes, len(steps)
