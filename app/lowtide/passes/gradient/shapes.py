"""What the rules may know of a model's values: only what is proven for every input."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.symbolic import SymbolicEnv, prove_shapes
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv, TensorInfo


class Broadcast(Enum):
    """Whether an operand's axis is broadcast to the result's."""

    NEVER = auto()
    ALWAYS = auto()
    SOMETIMES = auto()


@dataclass(frozen=True)
class ProvenShapes:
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

    def broadcast(self, operand: ir.Value, result: ir.Value, axis: int) -> Broadcast:
        """`axis` counts from the end, as broadcasting does. Both ranks must be proven."""
        own, whole = self.proven[operand].shape[axis], self.proven[result].shape[axis]
        if own == whole or whole == 1 or (isinstance(own, int) and own != 1):
            return Broadcast.NEVER
        return Broadcast.ALWAYS if own == 1 else Broadcast.SOMETIMES


def find_shapes(model: ir.Model, known: Mapping[str, TensorInfo]) -> ProvenShapes:
    """`known` has the shapes of the inputs by name, and of values that only a run can size."""
    given = infer_shapes(model, known, known)
    return ProvenShapes(given, prove_shapes(model, given))
