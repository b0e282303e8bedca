"""Finds where a rewritten model differs from its original, as pairs of small models.

Values with one number are equal, and need no run. A value that keeps its name and gets another
number starts a region, which reaches back to the values that both models have. What follows is
numbered as if the two were equal, so the models agree if each region's two sides do.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.excerpts import cone, excerpt
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import constant_values, is_operator, reads
from lowtide.graph.onnx.structure import FreshNames, name_of, real_inputs
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.value_numbers import ValueNumbers
from lowtide.runtime.ort.failures import Rejected

EnvOf = Callable[[OnnxModel], ShapeEnv]

_MOST_REPEATED_NODES = 32


@dataclass(frozen=True)
class Pair:
    """The same region before and after, with the same interface."""

    root: str
    original: OnnxModel
    rewritten: OnnxModel


@dataclass(frozen=True)
class Unfed:
    """A region that reads an input which no tensor of known size stands for."""

    root: str


def differences(original: OnnxModel, rewritten: OnnxModel, env_of: EnvOf) -> Iterator[Pair | Unfed]:
    """At the sizes of `facts_of`. The rewritten model may have further outputs."""
    numbers = ValueNumbers()
    old, new = (_Side.of(model, env_of, numbers) for model in (original, rewritten))
    returned = numbers.visit(old.model.ir, override=old.folded)
    if missing := returned.keys() - map(name_of, new.model.ir.graph.outputs):
        raise Rejected(f"It lacks the output {min(missing)}.")
    originals = set(numbers.values())
    changed: dict[ir.Node | None, list[str]] = {}

    def assumed_equal(value: ir.Value, number: int) -> int:
        number, before = new.folded(value, number), old.values.get(name_of(value))
        if before is None or numbers[before] == number:
            return number
        is_checked = value.name in returned or value.name in old.taps
        if not is_checked and (number in originals or before in old.constants):
            return number
        changed.setdefault(before.producer(), []).append(name_of(value))
        return numbers[before]

    numbers.visit(new.model.ir, override=assumed_equal)
    shared = {numbers[value] for value in new.values.values()} & old.varying
    for outputs in _joined(old, new, changed.values(), shared):
        producer = old.values[outputs[0]].producer()
        root = str(producer.name if producer else outputs[0])
        stops = old.stops(shared, outputs) & (old.borders.keys() | old.inputs)
        borders = _borders(old, new, outputs, stops)
        if not old.borders.keys() >= set(borders):
            yield Unfed(root)
            continue
        inputs = {number: old.borders[number] for number in borders}
        yield Pair(root, *(side.excerpt(inputs, outputs, old.known) for side in (old, new)))


def _joined(
    old: "_Side", new: "_Side", regions: Iterable[list[str]], shared: Set[int]
) -> Iterator[list[str]]:
    """An unsized value can't be fed, so regions that read one reach far back. They become one."""
    unsized: list[str] = []
    for outputs in regions:
        stops = old.stops(shared, outputs)
        if all(side.reads(outputs, stops, old.known) <= old.borders.keys() for side in (old, new)):
            yield outputs
        else:
            unsized += outputs
    if unsized:
        yield unsized


def _borders(old: "_Side", new: "_Side", outputs: list[str], stops: Set[int]) -> list[int]:
    """Borders get independent values, so none may be one that the rewrite computes again."""
    before, after = (side.reads(outputs, stops, old.known) for side in (old, new))
    used = new.reads(outputs, stops, old.known, shapes=False)
    if repeated := {each for each in before - used - old.inputs if old.follows_from(each, used)}:
        return _borders(old, new, outputs, stops - repeated)
    return sorted(before | after)


@dataclass(frozen=True)
class _Side:
    model: OnnxModel
    env: ShapeEnv
    taps: Set[str]
    numbers: ValueNumbers

    @classmethod
    def of(cls, model: OnnxModel, env_of: EnvOf, numbers: ValueNumbers) -> "_Side":
        with suppress(NotConvertible):
            model = inlined(model)
        taps = _tap((model := clone_model(model)).ir.graph)
        return cls(model, env_of(model), taps, numbers)

    @cached_property
    def values(self) -> dict[str, ir.Value]:
        made = (value for node in self.model.ir.graph for value in node.outputs if value.name)
        return {name_of(value): value for value in (*real_inputs(self.model.ir), *made)}

    @cached_property
    def constants(self) -> Set[ir.Value]:
        return constant_values(self.model.ir)

    @cached_property
    def known(self) -> dict[str, TensorInfo]:
        """What follows from the sizes. What follows from weights alone is left to onnxruntime."""
        return {name: info for name, info in self._sized.items() if info.data is not None}

    @cached_property
    def varying(self) -> set[int]:
        """The numbers of the values that depend on the contents of an input."""
        data = (value for name, value in self.values.items() if name not in self.known)
        return {self.numbers[value] for value in data if value not in self.constants}

    @cached_property
    def borders(self) -> dict[int, tuple[str, TensorInfo]]:
        """The values that a region may be fed, each number under its first name."""
        unknown = ((name, info) for name, info in self._sized.items() if info.data is None)
        return {self.numbers[self.values[each[0]]]: each for each in reversed(list(unknown))}

    @cached_property
    def inputs(self) -> set[int]:
        return {self.numbers[value] for value in real_inputs(self.model.ir)}

    def stops(self, shared: Set[int], outputs: Iterable[str]) -> set[int]:
        """A region can't start from what it is to compute, unless that is an input passed on."""
        return self.inputs | (shared - {self.numbers[self.values[name]] for name in outputs})

    def folded(self, value: ir.Value, number: int) -> int:
        info = self.known.get(name_of(value))
        return number if info is None or info.data is None else self.numbers.of_array(info.data)

    def reads(
        self, outputs: Iterable[str], stops: Set[int], known: Iterable[str], *, shapes: bool = True
    ) -> set[int]:
        """The `stops` that the outputs need. Without `shapes`, none that is only measured."""
        nodes, _ = cone(map(self.values.__getitem__, outputs), {*self._names(stops), *known})
        readers = (node for node in nodes if shapes or not is_operator(node, "Shape", "Size"))
        return {self.numbers[value] for node in readers for value in reads(node)} & stops

    def follows_from(self, number: int, others: Set[int]) -> bool:
        value, stops = self.values[self.borders[number][0]], {*self._names(others), *self.known}
        nodes, needs = cone([value], stops)
        is_closed = all(each.name in stops or each.is_initializer() for each in needs)
        return (
            is_closed
            and 0 < len(nodes) <= _MOST_REPEATED_NODES
            and not any(map(_is_foreign, nodes))
        )

    def excerpt(
        self,
        borders: dict[int, tuple[str, TensorInfo]],
        outputs: list[str],
        known: dict[str, TensorInfo],
    ) -> OnnxModel:
        """Its inputs have the names of `borders`, whatever this side calls those values."""
        own = {
            name: self.numbers[self.values[name]]
            for name in self._names(borders.keys())
            if name not in outputs
        }
        inputs = dict(borders.values()) | {name: borders[own[name]][1] for name in own}
        constants = {name: info for name, info in known.items() if name not in outputs}
        part = excerpt(self.model, inputs, outputs, constants)
        fed = {name_of(value): value for value in part.ir.graph.inputs}
        for name, number in own.items():
            if name != (first := borders[number][0]):
                fed[name].replace_all_uses_with(fed[first])
                part.ir.graph.inputs.remove(fed[name])
        return part

    @cached_property
    def _sized(self) -> dict[str, TensorInfo]:
        varying = ((name, v) for name, v in self.values.items() if v not in self.constants)
        return {name: self.env[value] for name, value in varying if value in self.env}

    def _names(self, numbers: Set[int]) -> list[str]:
        return [name for name, value in self.values.items() if self.numbers[value] in numbers]


def _tap(graph: ir.Graph) -> set[str]:
    """Passes some values through an Identity, and gives the names of those.

    A custom operator can't be run, so its operands are compared in its place. And an output that
    is a weight needs a node to be compared at.
    """
    names, taps = FreshNames(graph), set()
    for node in list(filter(_is_foreign, graph)):
        for at, operand in enumerate(node.inputs):
            if operand is not None:
                taps.add(name := names.like(f"{node.name}:operand{at}"))
                tap = ir.node("Identity", [operand], outputs=[ir.Value(name=name)], name=name)
                node.prepend(tap)
                node.replace_input_with(at, tap.outputs[0])
    for at, output in enumerate(graph.outputs):
        if output.is_initializer() and not output.is_graph_input():
            name, output.name = name_of(output), names.like(f"{output.name}:weight")
            graph.append(tap := ir.node("Identity", [output], outputs=[ir.Value(name=name)]))
            graph.outputs[at] = tap.outputs[0]
    return taps


def _is_foreign(node: ir.Node) -> bool:
    return bool(node.domain)
