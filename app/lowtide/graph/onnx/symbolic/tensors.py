"""What the analysis knows of one value, and the view of a node that its rules are given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.schemas import Operator
from lowtide.graph.onnx.symbolic.dims import Dim, Undecided
from lowtide.graph.onnx.symbolic.solver import Solver
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv, TensorInfo

MOST_ENTRIES = 32
"""The most elements that a tensor may have for its contents to be tracked."""

Guards = frozenset[Dim]
"""They hold in a run if none of them is negative."""

Shape = tuple[Dim, ...]

Partial = Sequence[Dim | None]
"""A shape in which None stands for a size that is unknown."""


@dataclass(frozen=True, eq=False)
class SymbolicTensor:
    dtype: ir.DataType
    shape: Shape
    contents: Array | None = None
    """Known only for a small tensor. An array of objects holds `Dim`s, some of them symbolic."""
    guards: Guards = frozenset()
    """The assumptions under which the shape holds."""
    content_guards: Guards = frozenset()

    @property
    def data(self) -> Array | None:
        """The contents, if they are plain numbers."""
        return None if self.contents is None or self.contents.dtype == object else self.contents

    @property
    def entries(self) -> list[Dim]:
        """The contents, if some are symbolic."""
        return [] if self.contents is None or self.data is not None else list(self.contents.flat)

    @property
    def is_symbolic(self) -> bool:
        return self.info is None or bool(self.entries)

    @property
    def info(self) -> TensorInfo | None:
        """The concrete type and shape, if the shape is constant."""
        sizes = tuple([size for size in self.shape if isinstance(size, int)])
        return TensorInfo(self.dtype, sizes, self.data) if len(sizes) == len(self.shape) else None


SymbolicEnv = dict[ir.Value, SymbolicTensor]
"""For the main graph and its bodies. A value that is missing may have any rank."""


def packed(entries: Array, dtype: ir.DataType) -> Array:
    """An array of `Dim`s, as plain numbers if it can be."""
    is_plain = all(isinstance(entry, int) for entry in entries.flat)
    return entries.astype(dtype.numpy()) if is_plain else entries


def mapped(function: Callable[..., Any], *arrays: Array) -> Array:
    """Elementwise and with broadcasting, over arrays of objects."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


@dataclass(frozen=True)
class Call:
    """A node with its inputs. Reading one takes on its guards, or raises Undecided."""

    node: ir.Node
    operator: Operator
    inputs: Sequence[SymbolicTensor | None]
    env: ShapeEnv
    """The shapes of one run. Only the element types may be relied on."""
    solver: Solver
    lookup: Callable[[ir.Value | None], SymbolicTensor | None]
    sampled: Callable[[ir.Value], Array]
    """Assumes that a value has the sample's contents, and gives them."""

    @property
    def positions(self) -> list[int]:
        return [position for position, value in enumerate(self.node.inputs) if value is not None]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.node.inputs[position] is not None

    def attr(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name)
        return default if attribute is None else attribute.value

    def shape(self, position: int = 0) -> Shape:
        tensor = self._tensor(position)
        self.solver.guards |= tensor.guards
        return tensor.shape

    def contents(self, position: int) -> Array:
        tensor = self._tensor(position)
        if tensor.contents is None:
            raise Undecided
        self.solver.guards |= tensor.guards | tensor.content_guards
        return tensor.contents

    def dims(self, position: int) -> Array:
        """The contents as an array of `Dim`s. Floats must be whole numbers."""
        if (contents := self.contents(position)).dtype == object:
            return contents
        if contents.dtype.kind == "f" and not (np.isfinite(contents) & (contents % 1 == 0)).all():
            raise Undecided
        return mapped(int, contents)

    def entries(self, position: int) -> list[Dim]:
        return list(self.dims(position).flat)

    def integers(self, position: int) -> list[int]:
        return list(map(self.solver.constant, self.entries(position)))

    def floats(self, position: int) -> list[float]:
        value = self.node.inputs[position]
        if value is not None and self._tensor(position).data is None:
            return list(map(float, self.sampled(value).flat))
        return list(map(float, self.contents(position).flat))

    def axes(self, position: int, count: int) -> Sequence[int]:
        """The axes, from an input or an attribute. They default to the first `count`."""
        given = self.integers(position) if self.has(position) else self.attr("axes")
        return range(count) if given is None else given

    def _tensor(self, position: int) -> SymbolicTensor:
        if position >= len(self.inputs) or (tensor := self.inputs[position]) is None:
            raise Undecided
        return tensor
