"""Joins chains of elementwise nodes of one shape into kernels.

Each node gets a level. Along an edge that may be fused the level need not rise, and along any
other edge it must. A kernel is what fusable edges connect within one level. So every edge between
kernels leads upwards, and no path leaves a kernel and comes back. It takes O(E + N log N).
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from heapq import heappop, heappush

from lowtide.graph.onnx.costs import flops
from lowtide.passes.fuse.flat import FlatModel, is_fusable
from lowtide.passes.fuse.kernel_graph import Kernel, KernelGraph, Op


@dataclass(eq=False)
class _Unit:
    """A node, or one of the model's own kernels, which is joined with nothing."""

    kernel: Kernel
    place: int
    shape: tuple[int, ...] | None
    """Set if it may be fused."""
    makers: list["_Unit"] = field(default_factory=list)
    readers: list["_Unit"] = field(default_factory=list)
    level: int = 0

    def may_join(self, other: "_Unit") -> bool:
        return self.shape is not None and self.shape == other.shape


def fuse(flat: FlatModel, *, most_inputs: int) -> KernelGraph:
    """A kernel needs all of its inputs at once, so a chain is cut at `most_inputs` large ones."""
    graph = flat.graph
    fused = KernelGraph(graph.inputs, graph.outputs, graph.values, tuple(_unfused(flat))).pruned()
    units = _linked(fused, flat)
    _raise_levels(units, fused, most_inputs)
    _sink_levels(units, fused)
    kernels = tuple(map(_joined, _sorted(_groups(units))))
    return KernelGraph(graph.inputs, graph.outputs, graph.values, kernels)


def _unfused(flat: FlatModel) -> Iterator[Kernel]:
    ops = {
        step.name: Op(step.name, step, flops(flat.nodes[step.name], flat.env))
        for step in flat.graph.nodes
    }
    call_of = {name: call for call, names in flat.own_kernels.items() for name in names}
    for name, op in ops.items():
        if (call := call_of.get(name)) is None:
            tiled = is_fusable(flat.nodes[name], flat.env)
            yield Kernel(name, (op,), tiled, sparse=name in flat.sparse_gathers)
        elif name == flat.own_kernels[call][-1]:
            yield Kernel(call, tuple(ops[each] for each in flat.own_kernels[call]), tiled=True)


def _linked(fused: KernelGraph, flat: FlatModel) -> list[_Unit]:
    units: dict[str, _Unit] = {}
    maker_of: dict[str, _Unit] = {}
    for place, kernel in enumerate(fused.kernels):
        is_open = kernel.tiled and kernel.name not in flat.own_kernels
        shape = flat.env[flat.nodes[kernel.name].outputs[0]].shape if is_open else None
        unit = units[kernel.name] = _Unit(kernel, place, shape)
        unit.makers += (maker_of[name] for name in kernel.inputs if name in maker_of)
        unit.makers += (units[name] for name in kernel.ops[0].step.after)
        for maker in unit.makers:
            maker.readers.append(unit)
        maker_of.update(dict.fromkeys(kernel.made, unit))
    return list(units.values())


def _raise_levels(units: list[_Unit], fused: KernelGraph, most_inputs: int) -> None:
    given = set(fused.inputs)
    chain_inputs: dict[_Unit, set[str]] = {}
    for unit in units:
        unit.level = max((m.level + (not unit.may_join(m)) for m in unit.makers), default=0)
        if unit.shape is None:
            continue
        least_bytes = fused.size_bytes(unit.kernel.made[0]) // 2
        own = {
            name
            for name in unit.kernel.inputs
            if fused.storage(name) not in given and fused.size_bytes(name) >= least_bytes
        }
        joined = [maker for maker in unit.makers if maker.level == unit.level]
        inputs = own.difference(*(maker.kernel.made for maker in joined))
        inputs.update(*(chain_inputs[maker] for maker in joined))
        if joined and len(inputs) > most_inputs:
            unit.level, inputs = unit.level + 1, own
        chain_inputs[unit] = inputs


def _sink_levels(units: list[_Unit], fused: KernelGraph) -> None:
    """A node that reads only the model's inputs waits for its readers, which costs no memory."""
    free = set(fused.inputs)
    early = []
    for unit in units:
        if unit.shape is not None and free.issuperset(map(fused.storage, unit.kernel.inputs)):
            free.update(unit.kernel.made)
            early.append(unit)
    for unit in reversed(early):
        latest = (reader.level - (not unit.may_join(reader)) for reader in unit.readers)
        unit.level = min(latest, default=unit.level)


def _groups(units: list[_Unit]) -> list[list[_Unit]]:
    groups = []
    seen: set[_Unit] = set()
    for first in units:
        if first in seen:
            continue
        seen.add(first)
        group = [first]
        for unit in group:
            for other in (*unit.makers, *unit.readers):
                if other not in seen and other.level == unit.level and unit.may_join(other):
                    seen.add(other)
                    group.append(other)
        groups.append(sorted(group, key=lambda unit: unit.place))
    return groups


def _sorted(groups: list[list[_Unit]]) -> Iterator[list[_Unit]]:
    """As near to the file's order as the edges allow, each kernel where its last node was."""
    by_place = {group[-1].place: group for group in groups}
    place_of = {unit: place for place, group in by_place.items() for unit in group}
    needs = defaultdict[int, set[int]](set)
    for unit, place in place_of.items():
        needs[place].update({place_of[maker] for maker in unit.makers} - {place})
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heappush(ready, place)
        sorter.done(place := heappop(ready))
        yield by_place[place]


def _joined(group: list[_Unit]) -> Kernel:
    """One kernel for the group, named after its last node."""
    last = group[-1].kernel
    if len(group) == 1:
        return last
    return Kernel(last.name, tuple(op for unit in group for op in unit.kernel.ops), tiled=True)
