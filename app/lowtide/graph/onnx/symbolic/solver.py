"""Answers questions about sizes: by proof if it can, and else by assuming the sample's answer."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from lowtide.graph.onnx.symbolic.dims import (
    Dim,
    Symbol,
    Undecided,
    dim_of,
    hint,
    is_nonnegative,
    substituted,
    symbols,
)


@dataclass
class Solver:
    """One that does not speculate raises Undecided where it has no proof."""

    speculates: bool
    guards: frozenset[Dim] = frozenset()
    """What the answers so far rest on. The caller empties it between values."""
    _solutions: dict[Symbol, Dim] = field(default_factory=dict)
    _opaque: dict[Hashable, Dim] = field(default_factory=dict)
    _broadcast_from: dict[Dim, frozenset[Dim]] = field(default_factory=dict)
    _elements: dict[tuple[Dim, ...], Dim] = field(default_factory=dict)

    def resolved(self, dim: Dim) -> Dim:
        """Without the symbols that were assumed to equal something else."""
        if self._solutions.keys().isdisjoint(symbols(dim)):
            return dim
        return substituted(dim, self._solution)

    def at_least(self, a: Dim, b: Dim) -> bool:
        if is_nonnegative(excess := self.resolved(a - b)):
            return True
        if is_nonnegative(-excess - 1):
            return False
        holds = self._hint(excess) >= 0
        self.guards |= nonnegative_if(excess if holds else -excess - 1)
        return holds

    def equal(self, a: Dim, b: Dim) -> bool:
        difference = self.resolved(a - b)
        if isinstance(difference, int) or not self.speculates or hint(difference):
            return self.at_least(a, b) and self.at_least(b, a)
        self.guards |= {difference, -difference}
        if best := max(_solved_for_one(difference), key=_preference, default=None):
            self._solutions[best[0]] = best[1]
        return True

    def constant(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        self.equal(dim, number := self._hint(dim))
        return number

    def minimum(self, a: Dim, b: Dim) -> Dim:
        """`a` wins a tie in the sample."""
        return a if self.at_least(b, a) else b

    def maximum(self, a: Dim, b: Dim) -> Dim:
        return a if self.at_least(a, b) else b

    def broadcast(self, a: Dim, b: Dim) -> Dim:
        """The size of an elementwise result, given that the operands fit."""
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if self.speculates:
            longer, other = (b, a) if hint(a) == 1 != hint(b) else (a, b)
            if not self.equal(other, longer if hint(a) == hint(b) else 1):
                raise Undecided
            return longer
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        operands = frozenset[Dim]().union(*(self._broadcast_from.get(d, {d}) for d in (a, b)))
        self._broadcast_from[result := self._unknown(operands)] = operands
        return result

    def or_opaque(self, size: Callable[..., Dim], *arguments: Hashable) -> Dim | None:
        """`size(self, *arguments)`. If that is unknown, it is still the same for the same ones."""
        try:
            return size(self, *arguments)
        except Undecided:
            return None if self.speculates else self._unknown((size, arguments))

    def elements(self, shape: tuple[Dim, ...]) -> Dim:
        return self._elements[shape] if shape in self._elements else math.prod(shape)

    def note_elements(self, shape: tuple[Dim, ...], count: Dim) -> None:
        """For a shape with an opaque size that only a tensor of so many elements can have."""
        self._elements[shape] = count

    def _unknown(self, key: Hashable) -> Dim:
        return self._opaque.setdefault(key, dim_of(Symbol("opaque", "", len(self._opaque))))

    def _hint(self, dim: Dim) -> int:
        if not self.speculates:
            raise Undecided
        return hint(dim)

    def _solution(self, symbol: Symbol) -> Dim:
        if (solution := self._solutions.get(symbol)) is None:
            return dim_of(symbol)
        self.guards |= {dim_of(symbol) - solution, solution - dim_of(symbol)}
        return self.resolved(solution)


def nonnegative_if(dim: Dim) -> frozenset[Dim]:
    """Guards for a size that is not negative in the sample. Most only need no axis to be empty."""
    if is_nonnegative(dim):
        return frozenset()
    used = frozenset(symbol for symbol in symbols(dim) if symbol.hint > 0)
    if is_nonnegative(dim, used) and not any(is_nonnegative(dim, used - {each}) for each in used):
        return frozenset(dim_of(symbol) - 1 for symbol in used)
    return frozenset({dim})


def _solved_for_one(zero: Dim) -> Iterator[tuple[Symbol, Dim]]:
    """Only for a symbol that is known last, so that no shape comes to rest on a later node."""
    last = max(symbol.position for symbol in symbols(zero))
    for symbol in symbols(zero):
        for solution in (dim_of(symbol) - zero, dim_of(symbol) + zero):
            if symbol.position == last and symbol not in symbols(solution):
                yield symbol, solution


def _preference(solved: tuple[Symbol, Dim]) -> tuple[bool, str]:
    """A total is better written as past + new than the past as total - new."""
    symbol, solution = solved
    return is_nonnegative(solution), symbol.text
