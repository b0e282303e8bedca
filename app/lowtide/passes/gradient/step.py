"""What a rule sees: one forward node, and the gradients of its outputs.

It gives a rule a rank, a size or an input's contents as a number only if that is proven for every
input. A size that is not proven comes as a term, which the model computes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.symbolic import SymbolicEnv, prove_shapes
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv, TensorInfo
from lowtide.passes.builder import Ints, Term, TermBuilder


@dataclass(frozen=True)
class ProvenShapes:
    """What the rules may know of a model's values."""

    given: ShapeEnv
    """The shapes at the sample. Only their element types may be written into the model."""
    proven: SymbolicEnv

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        known = self.given.get(value) or self.proven.get(value)
        return known.dtype if known else None

    def shape(self, value: ir.Value) -> tuple[int | None, ...] | None:
        """None stands for a size that may vary, or for the whole shape if its rank may."""
        if (tensor := self.proven.get(value)) is None:
            return None
        return tuple(size if isinstance(size, int) else None for size in tensor.shape)

    def contents(self, value: ir.Value) -> Array | None:
        return self.proven[value].data if value in self.proven else None

    def are_equal(
        self, first: ir.Value, first_axis: int, second: ir.Value, second_axis: int
    ) -> bool:
        a, b = self.proven.get(first), self.proven.get(second)
        return a is not None and b is not None and a.shape[first_axis] == b.shape[second_axis]

    def may_broadcast(self, operand: ir.Value, result: ir.Value, axis: int) -> bool:
        """`axis` counts from the end, as broadcasting does. Both ranks must be proven."""
        own, whole = self.proven[operand].shape[axis], self.proven[result].shape[axis]
        return not (own == whole or whole == 1 or (isinstance(own, int) and own != 1))


def find_shapes(model: ir.Model, known: Mapping[str, TensorInfo]) -> ProvenShapes:
    """`known` has the shapes of the inputs by name, and of values that only a run can size."""
    given = infer_shapes(model, known, known)
    return ProvenShapes(given, prove_shapes(model, given))


_ALL = slice(None)


class NoRule(Exception):
    """The message names the form of the operator that can't be differentiated."""


class Unproven(NoRule):
    """A rule needs a number that may differ from run to run."""


@dataclass(frozen=True)
class Step:
    node: ir.Node
    gradients: Sequence[Term | None]
    build: TermBuilder
    shapes: ProvenShapes
    bounds: list[Ints] = field(default_factory=list)
    """Where each input of a Concat begins: found once, and not again for each input."""

    @property
    def g(self) -> Term:
        """The gradient of the first output."""
        return self.gradients[0] or self.zeros(self.y)

    @property
    def x(self) -> Term:
        return self.input(0)

    @property
    def y(self) -> Term:
        return self.term(self.node.outputs[0])

    def gradient(self, output: int) -> Term | None:
        """The gradient of an optional output, if the loss depends on it."""
        return self.gradients[output] if output < len(self.gradients) else None

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def input(self, index: int) -> Term:
        value = self.node.inputs[index]
        assert value is not None
        return self.term(value)

    def inputs(self, first: int = 0) -> list[Term | None]:
        return [self.term(value) if value else None for value in self.node.inputs[first:]]

    def term(self, value: ir.Value) -> Term:
        if (dtype := self.shapes.dtype(value)) is None:
            raise NoRule(f"with {value.name} of unknown type")
        return Term(value, dtype, self.build)

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def settings(self, *left_out: str) -> dict[str, Any]:
        """The node's attributes, for a new node of its kind."""
        given = {name: self.attr(name) for name in self.node.attributes if name not in left_out}
        return {name: tuple(a) if isinstance(a, list) else a for name, a in given.items()}

    def rank(self, term: Term) -> int:
        if (shape := self.shapes.shape(term.value)) is None:
            raise Unproven(f"with {term.value.name}, whose rank may vary")
        return len(shape)

    def length(self, term: Term, axis: int) -> int:
        """An axis's length as a number, for a rule that must know it to choose its nodes."""
        if isinstance(size := self.size(term, axis), Term):
            raise Unproven(f"with {term.value.name}, whose length may vary")
        return int(size[0])

    def axes(self, index: int) -> list[int] | None:
        """Axes of the first input, from the attribute or from the input at `index`."""
        given = self.listed(index) if self.has(index) else self.attr("axes")
        return None if given is None else [axis % self.rank(self.x) for axis in given]

    def listed(self, index: int) -> list[int]:
        """An input's entries as numbers, for a rule that must know them to choose its nodes."""
        if isinstance(ints := self.ints(index), Term):
            raise Unproven(f"with {self.input(index).value.name} given at run time")
        return [int(each) for each in ints.flat]

    def ints(self, index: int) -> Ints:
        term = self.input(index)
        data = self.shapes.contents(term.value)
        return term.cast(ir.DataType.INT64) if data is None else data.astype(np.int64)

    def shape(self, term: Term, axes: slice = _ALL) -> Ints:
        """The shape of a value of the forward pass: numbers if they are proven, or else a term."""
        known = self.shapes.shape(term.value)
        if known is not None and None not in known[axes]:
            return np.array(known[axes], np.int64)
        return term.op("Shape") if axes == _ALL else term.op("Shape")[axes]

    def size(self, term: Term, axis: int) -> Ints:
        return self.shape(term, slice(axis, axis + 1 or None))

    def elements(self, term: Term, axes: slice = _ALL) -> Ints:
        """How many it has along these axes together, as a vector of one."""
        if isinstance(shape := self.shape(term, axes), Term):
            return shape.op("ReduceProd")
        return np.array([shape.prod()], np.int64)

    def zeros(self, like: Term) -> Term:
        return self.build.filled(0, like.dtype, self.shape(like))

    def unbroadcast(self, gradient: Term, index: int, *, core: int = 0) -> Term:
        """Sum a gradient of the output's shape down to an input's, but for `core` last axes."""
        operand = self.input(index)
        try:
            rank = self.rank(self.y)
            extra = rank - self.rank(operand)
        except Unproven:
            return summed_at_any_rank(gradient, operand)
        value, axes = operand.value, range(extra, rank - core)
        expanded = [a for a in axes if self.shapes.may_broadcast(value, self.y.value, a - rank)]
        if any(self.shapes.proven[value].shape[axis - rank] != 1 for axis in expanded):
            return summed_at_run_time(gradient.sum(range(extra)), operand.op("Shape"))
        summed = gradient.sum([*range(extra), *expanded])
        return summed.unsqueezed([axis - extra for axis in expanded])


def summed_at_run_time(gradient: Term, shape: Term) -> Term:
    """Sums along the axes on which `shape`, of the same rank, has a size of 1 in the run."""
    axes = shape.op("Equal", 1).op("NonZero").op("Squeeze", [0])
    return gradient.op("ReduceSum", axes, noop_with_empty_axes=1)


def summed_at_any_rank(gradient: Term, operand: Term) -> Term:
    """Sums down to the shape that the operand has in the run."""
    shape = operand.op("Shape")
    extra = gradient.op("Shape").op("Shape") - shape.op("Shape")
    aligned = shape.build.filled(1, shape.dtype, extra).op("Concat", shape, axis=0)
    return summed_at_run_time(gradient, aligned).shaped(shape)


def total(*shares: Term | None) -> Term | None:
    """The sum of the shares that are not zero."""
    terms = [share for share in shares if share]
    return reduce(Term.__add__, terms) if terms else None


Rule = Callable[[Step, int], Term | None]
"""The gradient of the input at an index, or None if it is zero. Inputs share equal expressions."""
