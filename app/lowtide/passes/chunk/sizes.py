"""Shapes as chunking sees them: symbolic, for its rules, and at the sample, for its costs.

A shape may rest on guards. A loop that relies on one computes them, and does its work in one whole
trip if they fail. Only what is marked as proven may be written into a model as it is.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import onnx_ir as ir

from lowtide.graph.onnx.operators import constant_values
from lowtide.graph.onnx.shapes import NOTHING_TRACED, infer_shapes
from lowtide.graph.onnx.symbolic import (
    Dim,
    Guards,
    SymbolicEnv,
    SymbolicTensor,
    prove_shapes,
    speculate_shapes,
)
from lowtide.graph.onnx.symbolic.dims import degree, is_readable, quotient, symbols, terms
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv, TensorInfo


@dataclass(frozen=True)
class Extent:
    """An axis's length. Equal ones are equally long in every run in which their guards hold."""

    dim: Dim
    size: int = field(compare=False)
    """The length at the sample's sizes."""
    fixed: bool = field(compare=False)
    """It is proven to be `size` in every run."""
    varies: bool = field(compare=False)
    """It changes with the model's inputs, and not only from one trip to the next."""

    @classmethod
    def of(cls, size: int) -> Self:
        return cls(size, size, fixed=True, varies=False)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.dim, int)

    @property
    def is_one(self) -> bool:
        return self.dim == 1

    @property
    def is_readable(self) -> bool:
        """Whether the model can compute it without the tensor."""
        return is_readable(self.dim)

    def __add__(self, other: "Extent") -> "Extent":
        return self._with(other, self.dim + other.dim, self.size + other.size)

    def __mul__(self, other: "Extent") -> "Extent":
        return self._with(other, self.dim * other.dim, self.size * other.size)

    def over(self, other: "Extent") -> Fraction | None:
        """The ratio of the two, if it is constant."""
        if self.dim == 0 or other.dim == 0:
            return None
        ratio = Fraction(terms(self.dim)[0][1], terms(other.dim)[0][1])
        return ratio if self.dim * ratio.denominator == other.dim * ratio.numerator else None

    def divided(self, other: "Extent") -> "Extent | None":
        """The quotient, if it is always a whole number."""
        if not other.size or (dim := quotient(self.dim, other.dim)) is None:
            return None
        return self._with(other, dim, self.size // other.size)

    def grows_with(self, other: "Extent") -> bool:
        """Whether the two are about proportional, as the rows before and after a stride are."""
        return symbols(self.dim) == symbols(other.dim) and degree(self.dim) == degree(other.dim)

    def _with(self, other: "Extent", dim: Dim, size: int) -> "Extent":
        varies = (self.varies or other.varies) and not isinstance(dim, int)
        return Extent(dim, size, self.fixed and other.fixed, varies)


ONE = Extent.of(1)

Shape = tuple[Extent, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: ir.DataType
    shape: Shape
    data: Array | None = None
    """The proven contents of a small value."""
    constant: bool = False
    guards: Guards = frozenset()
    has_proven_rank: bool = True
    contents: Array | None = None
    """Its entries, as far as the analysis follows them. They hold if `content_guards` do."""
    content_guards: Guards = frozenset()
    is_measured: bool = False
    """A guard may read it, so it must exist whole."""

    @cached_property
    def info(self) -> TensorInfo:
        return TensorInfo(self.dtype, tuple(extent.size for extent in self.shape), self.data)

    @cached_property
    def nbytes(self) -> int:
        return self.info.nbytes

    @property
    def has_proven_shape(self) -> bool:
        return self.has_proven_rank and all(extent.fixed for extent in self.shape)

    def along(self, axis: int, extent: Extent, guards: Guards = frozenset()) -> "Tensor":
        """A piece of this tensor."""
        shape = (*self.shape[:axis], extent, *self.shape[axis + 1 :])
        return Tensor(self.dtype, shape, guards=guards)


@dataclass(frozen=True)
class Sizes:
    """Tensors by value name, so that the table holds for every clone of a model."""

    tensors: dict[str | None, Tensor]
    inputs: Mapping[str, TensorInfo] = field(default_factory=dict)
    traced: Mapping[str, TensorInfo] = field(default_factory=dict)
    """With `inputs`, the sample that the table was made for."""

    @classmethod
    def of(
        cls,
        model: ir.Model,
        inputs: Mapping[str, TensorInfo],
        traced: Mapping[str, TensorInfo] = NOTHING_TRACED,
        *,
        speculates: bool = True,
        alike: Mapping[ir.Value, int] | None = None,
    ) -> Self:
        """`alike` has an axis each of some inputs, which are assumed to be equally long."""
        env = infer_shapes(model, inputs, traced)
        proven, constants = prove_shapes(model, env), constant_values(model)
        dims = [proven[v].shape[axis] for v, axis in (alike or {}).items() if v in proven]
        assumed = speculate_shapes(model, env, proven, dims) if speculates else proven
        measured = _measured(assumed)
        tensors = {
            value.name: _tensor(
                tensor, proven.get(value), env[value], value in constants, value.name in measured
            )
            for value, tensor in assumed.items()
            if value in env
        }
        return cls(tensors, inputs, traced)

    @property
    def has_guards(self) -> bool:
        return any(tensor.guards or tensor.content_guards for tensor in self.tensors.values())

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

    def env(self, graph: ir.Graph) -> ShapeEnv:
        """At the sample, for all that the graph and its bodies read or make."""
        values = (value for node in graph.all_nodes() for value in (*node.inputs, *node.outputs))
        return {value: tensor.info for value in values if value and (tensor := self.get(value))}


def declare_length(value: ir.Value, vector: Tensor | None) -> None:
    """For a Resize's computed sizes, if their length is proven.

    onnxruntime may infer no rank for a loop's result, and so no length for sizes that are read from
    it. It then refuses to load the Resize.
    """
    if vector and vector.has_proven_shape and value.producer():
        vector.info.declare(value)


def _measured(symbolic: SymbolicEnv) -> Set[str]:
    """The values that symbols are read from."""
    dims: set[Dim] = set().union(*{t.guards | t.content_guards for t in symbolic.values()})
    for tensor in symbolic.values():
        dims.update(tensor.shape, tensor.entries)
    return {symbol.value for dim in dims for symbol in symbols(dim)}


def _tensor(
    assumed: SymbolicTensor,
    proven: SymbolicTensor | None,
    info: TensorInfo,
    is_constant: bool,
    is_measured: bool,
) -> Tensor:
    def extent(axis: int, dim: Dim) -> Extent:
        if not isinstance(dim, int):
            return Extent(dim, info.shape[axis], fixed=False, varies=True)
        return Extent(dim, dim, proven is not None and proven.shape[axis] == dim, varies=False)

    data = proven.data if proven else None
    return Tensor(
        assumed.dtype,
        tuple([extent(axis, dim) for axis, dim in enumerate(assumed.shape)]),
        data,
        is_constant or data is not None,
        assumed.guards,
        proven is not None,
        assumed.contents,
        assumed.content_guards,
        is_measured,
    )
