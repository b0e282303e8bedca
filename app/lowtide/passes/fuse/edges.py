"""The edges between kernels that could be recomputed, and what each would save."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowtide.contract.results import EdgeType
from lowtide.passes.decisions import EdgePlace
from lowtide.passes.fuse.kernel_graph import Kernel, KernelGraph, Op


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


class Edges:
    """Those of one program, in the order that its kernels have."""

    def __init__(self, program: KernelGraph) -> None:
        self._program = program
        self._kernels = program.kernels
        self._made_at = {name: at for at, k in enumerate(self._kernels) for name in k.made}
        self._read_at: defaultdict[str, list[int]] = defaultdict(list)
        for at, kernel in enumerate(self._kernels):
            for name in kernel.inputs:
                self._read_at[name].append(at)
        buffers = program.buffers
        self._dead_from = dict(zip(buffers.ids, buffers.upper.tolist(), strict=True))

    def cuts(self, step: int) -> Iterator[list[Edge]]:
        """For each value that is live at the step, the edges that keep it so. Largest first."""
        program, buffers = self._program, self._program.buffers
        rows = np.flatnonzero((buffers.lower <= step) & (step < buffers.upper))
        live = (buffers[row] for row in rows.tolist())
        for buffer in sorted(live, key=lambda each: -each.size):
            if self._kernels[buffer.lower].is_copyable and buffer.id not in program.outputs:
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
            type="long_term" if self._has_detour(source, target) else "short_term",
            gathers=gathers,
            arithmetic=arithmetic,
            saved_bytes=self._program.size_bytes(value) - self._kept_bytes(copied.inputs, target),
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
        """Of those that would be dead by that step. The caller's inputs never are."""
        owners = set(map(self._program.storage, names))
        dead = (
            name for name in owners if name in self._dead_from and self._dead_from[name] <= step
        )
        return sum(map(self._program.size_bytes, dead))

    def _has_detour(self, source: int, target: int) -> bool:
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
        previous = self._program.graph.nodes[target - 1].outputs if target - 1 > source else ()
        return (*later, *previous)

    def _is_view(self, step: int) -> bool:
        return any(self._program.values[name].alias_of for name in self._kernels[step].made)
