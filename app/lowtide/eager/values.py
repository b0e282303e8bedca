"""Handles on a session's values. Only a session makes them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowtide.eager.arrays import owned
from lowtide.eager.nodes import Slot
from lowtide.graph.onnx.tensor_info import Array

if TYPE_CHECKING:
    from lowtide.eager.session import Session

Operand: TypeAlias = "Value | ArrayLike"


def _binary(op: str, *, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        return self._session.op(op, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """A tensor that a session gave. `+`, `-`, `*`, `/`, `**` and `@` insert operators."""

    __array_ufunc__ = None  # So that `array + value` comes here too.

    def __init__(self, _session: "Session", _slot: Slot, /) -> None:
        self._session, self._slot = _session, _slot

    @property
    def name(self) -> str:
        return self._slot.name

    @property
    def version(self) -> int:
        """How many times it has been set or computed anew. 0 if it is only recorded."""
        return self._slot.node.version

    @property
    def shape(self) -> tuple[int, ...]:
        """A shape that depends on contents, as NonZero's does, takes an evaluation."""
        return info.shape if (info := self._slot.info) else self.numpy().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return info.dtype.numpy() if (info := self._slot.info) else self.numpy().dtype

    def numpy(self) -> Array:
        """Its contents, brought up to date. The array is read-only, and never changes."""
        return self._session.flush(self)[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __int__(self) -> int:
        return int(self.numpy().item())

    def __repr__(self) -> str:
        form = self._slot.info.form if self._slot.info else "shaped by contents"
        return f"<{type(self).__name__} {self.name}: {form}, version {self.version}>"

    def __neg__(self) -> "Value":
        return self._session.op("Neg", self)

    def __rpow__(self, base: ArrayLike) -> "Value":
        """Pow's result has its base's type, which would make `2 ** x` an integer."""
        return self._session.op("Pow", owned(base, "The base", self.dtype), self)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __pow__ = _binary("Pow")


class Variable(Value):
    def set(self, data: Operand) -> None:
        """Copy in new contents of the same shape. Readers run again when they are asked for."""
        self._session.set({self: data})
