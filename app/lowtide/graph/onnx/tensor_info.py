"""What is known of a model's values at one choice of input sizes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

_POINTER_BITS = 8 * np.dtype(object).itemsize


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """A tensor's type and shape and, if it is small and follows from sizes alone, its contents."""

    dtype: ir.DataType
    shape: tuple[int, ...]
    data: Array | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def form(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        """Sub-byte types are packed. A string counts as its pointer."""
        bits = _POINTER_BITS if self.dtype == ir.DataType.STRING else self.dtype.bitwidth
        return -(-self.elements * bits // 8)

    def declare(self, value: ir.Value) -> None:
        """Gives the value this type and shape in its model."""
        value.type, value.shape = ir.TensorType(self.dtype), ir.Shape(self.shape)


ShapeEnv = dict[ir.Value, TensorInfo]
"""Every value whose shape is known, in bodies too. A missing value is unknown or no tensor."""
