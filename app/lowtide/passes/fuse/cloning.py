"""Gives an edge's target a copy of the operators that make the edge.

Elementwise copies go inside a tiled target. They then run when it does, and are never stored.
Any other copy is a kernel just ahead of the target, which waits for a value made shortly before.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import onnx_ir as ir

from lowtide.contract.results import RecomputedEdge
from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.structure import FreshNames, name_of
from lowtide.passes.control_deps import CONTROL_DEP_TYPES
from lowtide.passes.fuse.edges import Edge
from lowtide.passes.fuse.flat import Flat
from lowtide.passes.fuse.kernel_graph import Kernel, KernelGraph, Op

_GATE_TYPES = CONTROL_DEP_TYPES | {ir.DataType.FLOAT16}


class Cloner:
    """For one flat model. Its copies get names that are unique across all trials."""

    def __init__(self, flat: Flat) -> None:
        self._names = FreshNames(flat.model.ir.graph)
        touched = (v for node in flat.nodes.values() for v in (*reads(node), *node.outputs))
        self.gateable = {
            name_of(value)
            for value in touched
            if value in flat.env and flat.env[value].dtype in _GATE_TYPES
        }
        """The values, copies included, that a gate can hold back or wait for."""

    def recomputed(
        self, program: KernelGraph, edges: Iterable[Edge]
    ) -> tuple[KernelGraph, list[RecomputedEdge]] | None:
        """None if nothing could keep a copy late. The sources are left for `pruned` to trim."""
        values = dict(program.values)
        draft = replace(program, values=values)
        groups = {kernel.name: [kernel] for kernel in program.kernels}
        records = []
        for edge in edges:
            names = self._fresh_names(edge)
            values.update({new: values[old] for old, new in names.items()})
            if (served := self._served(draft, groups[edge.target].pop(), edge, names)) is None:
                return None
            kernels, record = served
            groups[edge.target] += kernels
            records.append(record)
        return replace(draft, kernels=tuple(chain.from_iterable(groups.values()))), records

    def _served(
        self, program: KernelGraph, target: Kernel, edge: Edge, names: dict[str, str]
    ) -> tuple[tuple[Kernel, ...], RecomputedEdge] | None:
        """The kernels that take the target's place, with the target last."""
        gathers = [self._copy(op, names) for op in edge.gathers]
        arithmetic = tuple(self._copy(op, names) for op in edge.arithmetic)
        ahead = [Kernel(op.step.name, (op,), tiled=False, sparse=True) for op in gathers]
        linked = arithmetic if target.tiled else ()
        if arithmetic and not linked:
            ahead.append(Kernel(arithmetic[-1].step.name, arithmetic, tiled=True))
        awaits = tuple(name for name in edge.awaited if name in self.gateable)[:1]
        if ahead and not awaits:
            return None
        ahead = [replace(each, awaits=awaits) for each in ahead]
        relinked = tuple(_renamed(op, {edge.value: names[edge.value]}) for op in target.ops)
        kernels = (*ahead, replace(target, ops=linked + relinked))
        if any(each.awaits and self.gateable.isdisjoint(each.inputs) for each in kernels):
            return None
        steps = [program.step(each, read={names[edge.value]}) for each in ahead]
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
        self.gateable.update([new for old, new in names.items() if old in self.gateable])
        return names

    def _copy(self, op: Op, names: dict[str, str]) -> Op:
        copy = _renamed(op, names)
        return replace(copy, step=replace(copy.step, name=self._names.like(f"{op.origin}.again")))


def _renamed(op: Op, names: dict[str, str]) -> Op:
    inputs = tuple(names.get(name, name) for name in op.step.inputs)
    outputs = tuple(names.get(name, name) for name in op.step.outputs)
    return replace(op, step=replace(op.step, inputs=inputs, outputs=outputs))
