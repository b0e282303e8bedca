"""What holds of a model's shapes at every size of its inputs, and not only at the given one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from lowtide.graph.onnx.facts import Array, Fact, Facts
from lowtide.graph.onnx.interface import DeclaredInput, declared_input, declared_inputs
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.structure import defaulted_inputs

_GROWTH = 64  # Enough to lift an axis above 1 that a network's strides have shrunk to it.
_MOST_PROBED_DIMENSIONS = 8


class Stretch(Enum):
    """Whether an operand's axis is broadcast to the result's."""

    NEVER = auto()
    ALWAYS = auto()
    SOMETIMES = auto()


@dataclass(frozen=True)
class Extents:
    given: Facts
    fixed: Facts
    """Of the values that no dynamic dimension and no data can change."""
    probes: list[Facts]
    """At the given sizes and at others. None at all if there is too much to vary."""

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return self.given[value].dtype if value in self.given else None

    def shape(self, value: ir.Value) -> tuple[int | None, ...] | None:
        if value in self.fixed:
            return self.fixed[value].shape
        return (None,) * self.given[value].rank if value in self.given else None

    def contents(self, value: ir.Value) -> Array | None:
        return self.fixed[value].data if value in self.fixed else None

    def are_equal(self, a: ir.Value, i: int, b: ir.Value, j: int) -> bool:
        pairs = [(p[a].shape[i], p[b].shape[j]) for p in self.probes if a in p and b in p]
        return bool(pairs) and all(x == y for x, y in pairs)

    def stretch(self, operand: ir.Value, result: ir.Value, axis: int) -> Stretch:
        """`axis` counts from the end, as broadcasting does."""
        if (fact := self.fixed.get(operand)) and fact.shape[axis] != 1:
            return Stretch.NEVER
        if (whole := self.fixed.get(result)) and whole.shape[axis] == 1:
            return Stretch.NEVER
        if fact:
            return Stretch.ALWAYS
        pairs = self.sizes(operand, result, axis)
        if pairs and all(own == other for own, other in pairs):
            return Stretch.NEVER
        is_one = pairs and all(own == 1 for own, _ in pairs)
        return Stretch.ALWAYS if is_one else Stretch.SOMETIMES

    def sizes(self, first: ir.Value, second: ir.Value, axis: int) -> list[tuple[int, int]]:
        """An axis of both values, in each probe that sizes them."""
        ranks = self.given[first].rank, self.given[second].rank
        return [
            (probe[first].shape[axis], probe[second].shape[axis])
            for probe in self.probes
            if first in probe and second in probe
            if (probe[first].rank, probe[second].rank) == ranks
        ]


def find_extents(model: ir.Model, known: Mapping[str, Fact]) -> Extents:
    """`known` has the facts of the inputs by name, and of values that only a run can size."""
    inputs = [*declared_inputs(model), *map(declared_input, defaulted_inputs(model))]
    sizes = {each.name: known[each.name] for each in inputs if each.name in known}
    labels = {each.name: _labels(each, sizes[each.name]) for each in inputs if each.name in sizes}
    fixed = {name: fact for name, fact in sizes.items() if not any(labels[name])}
    return Extents(
        given=infer_facts(model, sizes, known),
        fixed=infer_facts(model, fixed),
        probes=[infer_facts(model, each) for each in _probed_sizes(sizes, labels)],
    )


def _labels(declared: DeclaredInput, fact: Fact) -> list[str | None]:
    """Each axis's dynamic dimension, if it has one."""
    return [None if isinstance(d, int) else d.name for d in declared.dimensions_at(fact.rank)]


def _probed_sizes(
    sizes: Mapping[str, Fact], labels: Mapping[str, list[str | None]]
) -> Iterator[dict[str, Fact]]:
    """As given, doubled and grown; and the first two with each dimension in turn at 1."""
    names = dict.fromkeys(label for each in labels.values() for label in each if label)
    if len(names) > _MOST_PROBED_DIMENSIONS:
        return

    def at(factor: int, shrunk: str = "") -> dict[str, Fact]:
        def resized(size: int, label: str | None) -> int:
            return size if label is None else 1 if label == shrunk else size * factor

        return {
            name: Fact(fact.dtype, tuple(map(resized, fact.shape, labels[name])))
            for name, fact in sizes.items()
        }

    yield from map(at, (1, 2, _GROWTH) if names else (1,))
    yield from (at(factor, name) for name in names for factor in (1, 2))
