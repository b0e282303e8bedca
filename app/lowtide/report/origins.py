"""Says what each buffer is in terms of the user's own graph, whatever the passes renamed.

Layers are read out of names, as in /encoder/layer.3/attention/MatMul or layers.3.attn.qkv.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.costs import CostGraph, Node
from lowtide.report.material import Material, Run

_MOST_CHARACTERS = 400
_MOST_ENDINGS = 5

_DOTTED = re.compile(r"[A-Za-z]\.\d+\.[A-Za-z]")
_UNDERSCORED = re.compile(r"(.*?(?:layer|block|stage)s?_?\d+)_([a-z]*)", re.IGNORECASE)
_NUMBERED = re.compile(
    r"(.*?(?:[^./][./_]|[A-Za-z]{2}))(\d+)(?=$|[./])([./][^./\d][^./]*(?:\.\d+)?)?"
)
_OUTERMOST = re.compile(r"[^./]*(?:[./][^./]+)?")
_ENDING = re.compile(r"[.:/#][^.:/#]*$")

Grouping = Literal["layer", "operator", "lifetime"]

_LEAST_NAMED_SHARE = 0.3
_SAMPLED_NAMES = 200


class Layer(NamedTuple):
    """From fine to coarse: `layer.3/attention`, `layer.3`, and `layer.*/attention`."""

    part: str
    block: str
    family: str

    @classmethod
    def plain(cls, name: str) -> "Layer":
        return cls(name, name, name)


def layer_in(name: str) -> Layer | None:
    """The layer in a node's or value's name, if any. A gradient has its forward node's layer."""
    name = name[:_MOST_CHARACTERS].lstrip("/").partition("/grad/")[0]
    if "/" in name:
        return layer_at(name.rpartition("/")[0])
    if _DOTTED.search(name):
        return layer_at(name)
    if found := _UNDERSCORED.match(name):
        return layer_at(f"{found[1]}.{found[2]}".rstrip("."))
    return None


@lru_cache(maxsize=4096)
def layer_at(path: str) -> Layer | None:
    """A block ends with the path's first number. Its part is the module that comes next."""
    path = path[:_MOST_CHARACTERS]
    if found := _NUMBERED.match(path):
        stem, number, part = found.groups("")
        block = stem + number
        holds_blocks = bool(re.search(r"\.\d+$", part))
        return Layer(block + part, block, block if holds_blocks else f"{stem}*{part}")
    outermost = _OUTERMOST.match(path)
    return Layer.plain(outermost[0]) if outermost and outermost[0] else None


def stems(name: str) -> Iterator[str]:
    """The name, and then what it may have been before passes added endings such as `:loop`."""
    for _ in range(_MOST_ENDINGS):
        yield name
        if not (ending := _ENDING.search(name, max(len(name) - _MOST_CHARACTERS, 0))):
            return
        name = name[: ending.start()]


_TOP_LEVEL = Layer.plain("top level")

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


def origins_of(material: Material, runs: Sequence[Run]) -> tuple[Grouping, list[Origins]]:
    """Each run's origins, grouped by layer if the graph names its layers."""
    if material.before.graph is None:
        grouping, origins = _of_buffer_list(material.before)
        return grouping, [origins for _ in runs]
    reference = _Reference(material.before, material.modules)
    return reference.grouping, [reference.origins(run) for run in runs]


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

    def __init__(self, run: Run, modules: Mapping[str, str]) -> None:
        graph = run.graph
        assert graph is not None
        self._graph, self._modules = graph, modules
        self._nodes = {node.name: node for node in graph.nodes}
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self._layers = {name: self._named_layer(name) for name in run.inner_names}
        named = _mostly_named(list(self._layers.values()))
        self.grouping: Grouping = "layer" if named else "operator"

    def origins(self, run: Run) -> Origins:
        """What a pass added, such as a slice, goes with the next buffer that is known."""
        buffers = run.plan.buffers
        steps = zip(buffers.ids, buffers.lower.tolist(), strict=True)
        origins, layer = [], _TOP_LEVEL
        for origin in reversed([self._origin(name, step, run) for name, step in steps]):
            layer = origin.layer if origin else layer
            origins.append(origin or Origin(layer, "added by a pass"))
        return Origins.of(reversed(origins))

    def _origin(self, name: str, step: int, run: Run) -> Origin | None:
        assert run.graph is not None
        outer, inner = run.nodes[step], run.inner_names[step]
        is_scratch, is_nested = name.endswith(":scratch"), inner != outer.name
        if value := _first_in(self._makers, stems(name)):
            maker = self._makers[value]
            what = "working space" if is_scratch else self._form(value, name, is_nested)
            op = maker.op if self.grouping == "layer" else ""
            return Origin(self._layer(maker), ", ".join(filter(None, (op, what))))
        if root := _first_in(self._nodes, stems(inner)):
            node = self._nodes[root]
            if ":loop" not in inner[len(root) :]:
                return Origin(
                    self._layer(node), f"{'working space of' if is_scratch else 'for'} {root}"
                )
            if is_scratch:
                return self._inside_loop(node, run.graph)
            return Origin(self._layer(node), f"the loop that computes {root}")
        if self.grouping == "layer" and (layer := self._named_layer(inner)):
            return Origin(layer, f"in one trip of {outer.name}" if is_nested else "")
        if inner in self._layers:  # In a body that the reference has too.
            return Origin(self._layer(outer), f"inside {outer.name}")
        return None

    def _form(self, value: str, name: str, is_nested: bool) -> str:
        form = self._graph.forms.get(value, "").lower()
        if name.startswith(("#", ".again"), len(value)):
            return f"{form} recomputed".strip()
        return f"one piece of {form or value}" if is_nested else form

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
        return self._layers.get(node.name) or _TOP_LEVEL

    def _named_layer(self, name: str) -> Layer | None:
        if self._modules and (known := _first_in(self._modules, stems(name))):
            return layer_at(self._modules[known])
        outputs = self._nodes[name].outputs[:1] if name in self._nodes else ()
        return next(filter(None, map(layer_in, (name, *outputs))), None)


def _first_in(known: Mapping[str, object], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in known), None)
