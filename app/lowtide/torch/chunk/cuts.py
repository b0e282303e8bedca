"""How a tensor is divided among a loop's trips, with sizes that may be symbolic."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import sympy
from torch import SymInt, Tensor

from lowtide.torch.private import expression

Size: TypeAlias = int | sympy.Expr
"""Expanded, so that equal polynomials compare equal."""

Bindings = Mapping[sympy.Symbol, int]


@dataclass(frozen=True)
class Window:
    """The rows of the loop that a tensor has. A slice along the loop's axis has fewer than all."""

    offset: Size
    rows: Size


@dataclass(frozen=True)
class Cut:
    """The tensor's `axis` is three axes merged, and each trip has some rows of the middle one.

    So a cut of `[batch, tokens, width]` along the tokens survives a view as `[-1, width]`.
    """

    axis: int
    window: Window
    outer: Size = 1
    inner: Size = 1


class Uncut(Enum):
    PARTIAL = auto()
    """The trips' results add up to the whole."""
    PRIVATE = auto()
    """A kernel's notes for its backward operator, which mean nothing outside the trip."""


Placement = Cut | Uncut


def size_of(number: int | SymInt) -> Size:
    return number if isinstance(number, int) else expanded(expression(number))


def shape_of(tensor: Tensor) -> list[Size]:
    return [size_of(size) for size in tensor.shape]


def expanded(size: Size) -> Size:
    if isinstance(size, int):
        return size
    polynomial = sympy.expand(size)
    return int(polynomial) if polynomial.is_Integer else polynomial


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless it is whole at every value of the symbols."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    ratio = sympy.cancel(sympy.sympify(dividend) / divisor)
    return expanded(ratio) if ratio.is_integer else None


def evaluated(size: Size, bindings: Bindings) -> int:
    return size if isinstance(size, int) else int(size.xreplace(bindings))
