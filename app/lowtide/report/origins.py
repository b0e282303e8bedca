"""Says what each buffer is in terms of the user's own graph, whatever the passes renamed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph, Node
from lowtide.report.layers import Layer, layer_at, layer_in, stems
from lowtide.report.material import Material, Run

Grouping = Literal["layer", "operator", "lifetime"]

_LEAST_NAMED_SHARE = 0.3
_SAMPLED_NAMES = 200
_TOP_LEVEL = Layer.plain("top level")
_ADDED = Layer.plain("added by a pass")
_MICRO_BATCH = Layer.plain("one micro-batch")

_LIFETIMES = {
    0.0: "live under 1% of the run",
    0.01: "live 1 to 10% of the run",
    0.1: "live 10 to 50% of the run",
    0.5: "live most of the run",
}


class Origin(NamedTuple):
    layer: Layer
    note: str = ""


@dataclass(frozen=True, eq=False)
class Origins:
    """Buffer `row` comes from `table[index[row]]`."""

    table: tuple[Origin, ...]
    index: NDArray[np.int64]

    @classmethod
    def of(cls, origins: Iterable[Origin]) -> Self:
        places: dict[Origin, int] = {}
        index = np.fromiter((places.setdefault(each, len(places)) for each in origins), np.int64)
        return cls(tuple(places), index)


def origins_of(material: Material) -> tuple[Grouping, Origins, Origins]:
    """Before and after, by layer if the graph names its layers."""
    before, after = material.before, material.after
    if before.graph is None:
        grouping, origins = _of_buffer_list(before)
        return grouping, origins, origins
    reference = _Reference(before.graph, material.modules)
    return reference.grouping, reference.origins(before), reference.origins(after)


def _of_buffer_list(run: Run) -> tuple[Grouping, Origins]:
    ids, timeline = run.plan.buffers.ids, run.timeline
    if _mostly_named([layer_in(name) for name in ids[:: len(ids) // _SAMPLED_NAMES + 1]]):
        return "layer", Origins.of(Origin(layer_in(name) or _TOP_LEVEL) for name in ids)
    moments = np.zeros(len(ids), np.int64)
    np.add.at(moments, timeline.pieces.row, timeline.pieces.upper - timeline.pieces.lower)
    index = np.searchsorted(list(_LIFETIMES), moments / timeline.moments, "right") - 1
    return "lifetime", Origins(tuple(Origin(Layer.plain(n)) for n in _LIFETIMES.values()), index)


def _mostly_named(layers: list[Layer | None]) -> bool:
    return sum(map(bool, layers)) > _LEAST_NAMED_SHARE * len(layers)


class _Reference:
    """The graph before any pass, to which names are traced back."""

    def __init__(self, graph: CostGraph, modules: Mapping[str, str]) -> None:
        self._graph, self._modules = graph, modules
        self._nodes = {node.name: node for node in graph.nodes}
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self._layers = {node.name: self._named_layer(node) for node in graph.nodes}
        named = _mostly_named(list(self._layers.values()))
        self.grouping: Grouping = "layer" if named else "operator"

    def origins(self, run: Run) -> Origins:
        assert (graph := run.graph) is not None
        buffers = run.plan.buffers
        steps = zip(buffers.ids, buffers.lower.tolist(), strict=True)
        return Origins.of(self._origin(name, run.nodes[step], graph) for name, step in steps)

    def _origin(self, name: str, running: Node, graph: CostGraph) -> Origin:
        is_scratch = name.endswith(":scratch")
        if is_scratch and running.op == "Loop" and running.name.startswith("accumulate"):
            return Origin(_MICRO_BATCH, "the activations and gradients of one trip of the loop")
        if value := _first_in(self._makers, stems(name)):
            maker = self._makers[value]
            what = "working space" if is_scratch else graph.forms.get(name.partition("#")[0], "")
            copy = "" if value == name else _copy_note(name[len(value) :], running)
            return Origin(self._layer(maker), ", ".join(filter(None, (maker.op, what, copy))))
        if (root := _first_in(self._nodes, stems(running.name))) is None:
            return Origin(_ADDED, running.op)
        layer = self._layer(self._nodes[root])
        if running.op != "Scan" or root == running.name:
            return Origin(layer, f"{running.op}, working space" if is_scratch else running.op)
        if is_scratch:
            return self._inside_loop(self._nodes[root], graph)
        return Origin(layer, f"the result of {root}, which a loop fills piece by piece")

    def _inside_loop(self, root: Node, graph: CostGraph) -> Origin:
        """A loop's working space belongs to the largest tensor that now exists only in pieces."""
        sizes = {name: self._graph.values[name].size_bytes for name in self._gone(root, graph)}
        if not any(sizes.values()):
            return Origin(self._layer(root), f"one piece of the work of {root.name}")
        largest = max(sizes, key=sizes.__getitem__)
        layer = self._layer(self._makers[largest])
        others = [name for name, size in sizes.items() if size and name != largest]
        if any(self._is_twin(layer, self._layer(self._makers[name])) for name in others):
            layer = Layer.plain(layer.family)
        more = f", and of {counted(len(others), 'other tensor')}" if others else ""
        return Origin(layer, f"one piece of {largest} ({format_bytes(sizes[largest])} whole){more}")

    def _gone(self, root: Node, graph: CostGraph) -> Iterator[str]:
        """The values that lead to `root`, back to those that `graph` still has."""
        waiting, seen = list(root.inputs), set[str]()
        while waiting:
            name = waiting.pop()
            if name in self._makers and name not in graph.values and name not in seen:
                seen.add(name)
                waiting.extend(self._makers[name].inputs)
                yield name

    @staticmethod
    def _is_twin(one: Layer, other: Layer) -> bool:
        return one.family == other.family and one.block != other.block

    def _layer(self, node: Node) -> Layer:
        if self.grouping == "operator":
            return Layer.plain(node.op or "no operator")
        return self._layers[node.name] or _TOP_LEVEL

    def _named_layer(self, node: Node) -> Layer | None:
        if self._modules and (known := _first_in(self._modules, stems(node.name))):
            return layer_at(self._modules[known])
        return next(filter(None, map(layer_in, (node.name, *node.outputs[:1]))), None)


def _first_in(known: Mapping[str, object], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in known), None)


def _copy_note(ending: str, running: Node) -> str:
    if ending.startswith(("#", ".again")):
        return "recomputed"
    return "one piece of it" if running.op == "Scan" else ""
