"""What a rule sees: one forward node, and the gradients of its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.facts import Fact
from lowtide.passes.gradient.extents import Extents, Stretch
from lowtide.passes.terms import Ints, Term, Writer


class NoRule(Exception):
    """The message names the form of the operator that can't be differentiated."""


@dataclass(frozen=True)
class Step:
    node: ir.Node
    gradients: Sequence[Term | None]
    writer: Writer
    extents: Extents
    bounds: list[Ints] = field(default_factory=list)
    """Where each input of a Concat begins: found once, and not again for each input."""

    @property
    def g(self) -> Term:
        """The gradient of the first output."""
        assert self.gradients[0] is not None
        return self.gradients[0]

    @property
    def x(self) -> Term:
        return self.input(0)

    @property
    def y(self) -> Term:
        return self.term(self.node.outputs[0])

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def input(self, index: int) -> Term:
        value = self.node.inputs[index]
        assert value is not None
        return self.term(value)

    def term(self, value: ir.Value) -> Term:
        return Term(value, self.fact(value).dtype, self.writer)

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def settings(self, but: str = "") -> dict[str, Any]:
        """The node's attributes, for a new node of its kind."""
        given = {name: self.attr(name) for name in self.node.attributes if name != but}
        return {name: tuple(a) if isinstance(a, list) else a for name, a in given.items()}

    def fact(self, value: ir.Value) -> Fact:
        if value not in self.extents.given:
            raise NoRule(f"with {value.name} of unknown shape")
        return self.extents.given[value]

    def rank(self, term: Term) -> int:
        return self.fact(term.value).rank

    def axis(self, default: int) -> int:
        return int(self.attr("axis", default)) % max(self.rank(self.x), 1)

    def axes(self, index: int) -> list[int] | None:
        """Of the first input, from the attribute or from the input at `index`."""
        given = self.listed(index) if self.has(index) else self.attr("axes")
        return None if given is None else [axis % self.rank(self.x) for axis in given]

    def listed(self, index: int) -> list[int]:
        """An input that decides which nodes to write."""
        value = self.input(index).value
        if (data := self.fact(value).data) is None:
            raise NoRule(f"with {value.name} computed at run time")
        return [int(each) for each in data.flat]

    def ints(self, index: int) -> Ints:
        term = self.input(index)
        fact = self.extents.fixed.get(term.value)
        if fact is None or fact.data is None:
            return term.cast(ir.DataType.INT64)
        return fact.data.astype(np.int64)

    def shape(self, term: Term) -> Ints:
        """Of a value of the forward pass."""
        fact = self.extents.fixed.get(term.value)
        return term.op("Shape") if fact is None else np.array(fact.shape, np.int64)

    def size(self, term: Term, axis: int) -> Ints:
        return self.shape(term)[axis : axis + 1]

    def elements(self, axes: Sequence[int]) -> Ints:
        """How many the first input has along these axes together."""
        product = self.writer.joined(1)
        for axis in axes:
            product = product * self.size(self.x, axis)
        return product

    def zeros(self, like: Term) -> Term:
        return self.writer.filled(0, like.dtype, self.shape(like))

    def unbroadcast(self, gradient: Term, index: int, *, core: int = 0) -> Term:
        """Sum a gradient of the output's shape down to an input's, but for `core` last axes."""
        operand, rank = self.input(index), self.rank(self.y)
        extra = rank - self.rank(operand)
        stretches = {
            axis: self.extents.stretch(operand.value, self.y.value, axis - rank)
            for axis in range(extra, rank - core)
        }
        if Stretch.SOMETIMES in stretches.values():
            return summed_at_run_time(gradient.sum(range(extra)), operand)
        stretched = [axis for axis, each in stretches.items() if each is Stretch.ALWAYS]
        summed = gradient.sum([*range(extra), *stretched])
        return summed.unsqueezed([axis - extra for axis in stretched])


def summed_at_run_time(gradient: Term, operand: Term) -> Term:
    """Along the axes on which the operand, of the same rank, then has a size of 1."""
    axes = operand.op("Shape").op("Equal", 1).op("NonZero").reshaped(-1)
    return gradient.op("ReduceSum", axes, noop_with_empty_axes=1)


Rule = Callable[[Step, int], Term | None]
"""The gradient of the input at an index, or None if it is zero. Inputs share equal expressions."""
