"""Shapes as chunking sees them: at the sample's sizes and, for a dynamic model, at others too.

Two axes count as equally long only if they are so at every probe. That keeps a coincidence of
the sample, such as a batch of 1 or as many tokens as features, out of the rewritten model.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import onnx_ir as ir

from lowtide.graph.onnx.facts import Array, Fact, Facts


@dataclass(frozen=True)
class Extent:
    """An axis's length at each probe, the sample first. A fixed one may be baked into a model."""

    sizes: tuple[int, ...]
    fixed: bool = field(compare=False)

    @property
    def size(self) -> int:
        return self.sizes[0]

    @property
    def is_one(self) -> bool:
        return all(size == 1 for size in self.sizes)

    @property
    def varies(self) -> bool:
        return len(set(self.sizes)) > 1

    def __add__(self, other: "Extent") -> "Extent":
        sizes = tuple(a + b for a, b in zip(self.sizes, other.sizes, strict=True))
        return Extent(sizes, self.fixed and other.fixed)

    def __mul__(self, other: "Extent") -> "Extent":
        sizes = tuple(a * b for a, b in zip(self.sizes, other.sizes, strict=True))
        return Extent(sizes, self.fixed and other.fixed)

    def over(self, other: "Extent") -> Fraction | None:
        """The ratio of the two, if it is the same at every probe."""
        if 0 in other.sizes:
            return None
        ratios = {Fraction(a, b) for a, b in zip(self.sizes, other.sizes, strict=True)}
        return ratios.pop() if len(ratios) == 1 else None

    def is_multiple_of(self, other: "Extent") -> bool:
        return all(b and a % b == 0 for a, b in zip(self.sizes, other.sizes, strict=True))


Shape = tuple[Extent, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    """`data` is known only for small values that are the same at every input size."""

    dtype: ir.DataType
    shape: Shape
    data: Array | None = None
    constant: bool = False
    probed: tuple[Array, ...] = ()
    """A small value's contents at each probe where they are known."""

    @cached_property
    def fact(self) -> Fact:
        return Fact(self.dtype, tuple(extent.size for extent in self.shape), self.data)

    @cached_property
    def nbytes(self) -> int:
        return self.fact.nbytes

    def along(self, axis: int, extent: Extent) -> "Tensor":
        """A piece of this tensor."""
        return Tensor(self.dtype, (*self.shape[:axis], extent, *self.shape[axis + 1 :]))


@dataclass(frozen=True)
class Sizes:
    """Tensors by value name, so that the table holds for every clone of a model."""

    tensors: dict[str | None, Tensor]
    probes: int

    @classmethod
    def of(cls, probes: Sequence[Facts], constants: Set[ir.Value], *, fixed: bool) -> Self:
        """`fixed` says that every shape follows from the model alone."""
        tensors = {}
        for value, fact in probes[0].items():
            facts = [probe.get(value) for probe in probes]
            shapes = [other.shape for other in facts if other and other.rank == fact.rank]
            if len(shapes) == len(probes):
                constant = value in constants or (fixed and fact.data is not None)
                extents = (Extent(sizes, fixed or constant) for sizes in zip(*shapes, strict=True))
                data = fact.data if constant else None
                probed = tuple(other.data for other in facts if other and other.data is not None)
                tensors[value.name] = Tensor(fact.dtype, tuple(extents), data, constant, probed)
        return cls(tensors, len(probes))

    def copy(self) -> Self:
        return replace(self, tensors=dict(self.tensors))

    def get(self, value: ir.Value | None) -> Tensor | None:
        return None if value is None else self.tensors.get(value.name)

    def __getitem__(self, value: ir.Value) -> Tensor:
        return self.tensors[value.name]

    def __setitem__(self, value: ir.Value, tensor: Tensor) -> None:
        self.tensors[value.name] = tensor

    def is_constant(self, value: ir.Value) -> bool:
        return bool((tensor := self.get(value)) and tensor.constant)

    def activation_bytes(self, value: ir.Value) -> int:
        """What a run allocates for the value: nothing for a constant, or for the unknown."""
        tensor = self.get(value)
        return tensor.nbytes if tensor and not tensor.constant else 0

    def facts(self, graph: ir.Graph) -> Facts:
        """At the sample, for all that the graph and its bodies read or make."""
        values = (value for node in graph.all_nodes() for value in (*node.inputs, *node.outputs))
        return {value: tensor.fact for value in values if value and (tensor := self.get(value))}

    def extent(self, size: int) -> Extent:
        return Extent((size,) * self.probes, fixed=True)
