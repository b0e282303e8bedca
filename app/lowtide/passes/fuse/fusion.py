"""Joins chains of elementwise nodes of one shape into kernels.

Each node gets a level. Along an edge that may be fused the level need not rise, and along any
other edge it must. A kernel is what fusable edges connect within one level. So every edge between
kernels leads upwards, and no path leaves a kernel and comes back. It takes O(E + N log N).
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from heapq import heappop, heappush

import onnx_ir as ir

from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.calls import runs_in_tiles
from lowtide.graph.onnx.conversion import inlined
from lowtide.graph.onnx.costs import flops
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import all_nodes, is_elementwise, is_standard, is_view
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import Trait, has_trait
from lowtide.passes.fuse.kernel_graph import Kernel, KernelGraph, Op
from lowtide.solvers.walks import reachable

_CALL_TAG = "lowtide.call"
_SEGMENT_SUMS = frozenset({"CumSum", "ReduceMean", "ReduceSum"})


@dataclass(frozen=True)
class FlatModel:
    """A model with its functions inlined. `nodes` are those of `graph`, by name and in order."""

    model: OnnxModel
    env: ShapeEnv
    graph: CostGraph
    nodes: Mapping[str, ir.Node]
    own_kernels: Mapping[str, tuple[str, ...]]
    """For each call of a function that runs in tiles, the nodes that it became."""
    sparse_gathers: frozenset[str]


def flatten(model: OnnxModel, env_of: Callable[[OnnxModel], ShapeEnv]) -> FlatModel:
    """Raises NotConvertible if the model's functions can't be inlined."""
    model, calls = _inlined_by_call(model)
    env = env_of(model)
    graph = lower(model, env)
    by_name = {node.name: node for node in model.ir.graph}
    nodes = {step.name: by_name[step.name] for step in graph.nodes}
    own_kernels = {
        call: steps
        for call, names in calls.items()
        if (steps := tuple(name for name in names if name in nodes))
        and _is_kernel([nodes[name] for name in steps], env)
    }
    return FlatModel(model, env, graph, nodes, own_kernels, _sparse_gathers(nodes))


def is_fusable(node: ir.Node, env: ShapeEnv) -> bool:
    """Whether it is elementwise. Arithmetic on shapes is left out, so that runtimes can fold it."""
    info = env.get(node.outputs[0]) if is_elementwise(node) else None
    return info is not None and info.data is None and info.dtype != ir.DataType.STRING


def _inlined_by_call(model: OnnxModel) -> tuple[OnnxModel, Mapping[str, list[str]]]:
    """Inlines the functions, and lists the nodes that each call became.

    The calls are tagged, and the inliner hands a call's metadata down to the nodes that replace it.
    """
    calls: defaultdict[str, list[str]] = defaultdict(list)
    if not model.ir.functions:
        return model, calls
    tagged = clone_model(model)
    for node in tagged.ir.graph:
        if node.op_identifier() in tagged.ir.functions:
            node.metadata_props[_CALL_TAG] = node.name or ""
    flat = inlined(tagged)
    flat.ir.functions.clear()
    for node in flat.ir.graph:
        if call := node.metadata_props.get(_CALL_TAG):
            calls[call].append(node.name or "")
    for node in all_nodes(flat.ir):
        node.metadata_props.pop(_CALL_TAG, None)
    return flat, calls


def _is_kernel(nodes: list[ir.Node], env: ShapeEnv) -> bool:
    inside = set(nodes)
    made = (value for node in nodes for value in node.outputs)
    results = [v for v in made if v.is_graph_output() or not inside.issuperset(v.consumers())]
    return all(is_fusable(node, env) for node in nodes) and runs_in_tiles(nodes, results, env)


def _sparse_gathers(nodes: Mapping[str, ir.Node]) -> frozenset[str]:
    """The gathers whose rows reach a scatter-add or a segment sum, through arithmetic and views."""
    summed: set[str] = set()
    gathers = set()
    for name, node in reversed(list(nodes.items())):
        inputs = _addends(node)
        if any(name_of(value) in summed for value in node.outputs):
            if has_trait(node, Trait.GATHER):
                gathers.add(name)
            elif is_elementwise(node) or is_view(node):
                inputs = list(node.inputs)
        summed.update(name_of(value) for value in inputs if value is not None)
    return frozenset(gathers)


def _addends(node: ir.Node) -> list[ir.Value | None]:
    if not is_standard(node):
        return []
    if has_trait(node, Trait.SCATTER) and node.attributes.get_string("reduction") == "add":
        return list(node.inputs[2:])
    return list(node.inputs[:1]) if node.op_type in _SEGMENT_SUMS else []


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

    def partners(self) -> Iterator["_Unit"]:
        near = (*self.makers, *self.readers)
        return (other for other in near if other.level == self.level and self.may_join(other))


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
        if first not in seen:
            group = sorted(reachable([first], _Unit.partners), key=lambda unit: unit.place)
            seen.update(group)
            groups.append(group)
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
