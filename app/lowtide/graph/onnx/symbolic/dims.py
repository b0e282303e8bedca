"""Sizes as integer polynomials over symbols and floor divisions, in one canonical form.

A constant is a plain `int`, so a model of fixed shapes pays nothing for this. onnx-ir's symbolic
dimensions don't serve: they take every symbol to be positive, and an axis may be empty.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import starmap
from typing import Literal

_MOST_TEXT = 2000
_MOST_COEFFICIENT = 1 << 40
_LONGEST_PERIOD = 256
_SPELLINGS = {
    "size": "{}.shape[{}]",
    "entry": "{}[{}]",
    "rank": "{}.ndim",
    "mismatches": "mismatches({})",
    "opaque": "?{}#{}",
}


class Undecided(Exception):
    """Too little is known to answer a question about sizes."""


@dataclass(frozen=True)
class Symbol:
    """An integer of a run. Its kind says how a model can read it from the value that it names."""

    kind: Literal["size", "entry", "rank", "mismatches", "opaque"]
    """An axis's size, an element, the rank, or how many elements differ from the sample's. A model
    can't read an opaque one."""
    value: str
    index: int = 0
    hint: int = 0
    """Its value in the sample."""
    sample: tuple[float, ...] = ()
    """The elements that mismatches are counted against."""
    position: int = field(default=0, compare=False)
    """How many nodes may have to run before it is known."""

    @cached_property
    def text(self) -> str:
        return _SPELLINGS[self.kind].format(self.value, self.index)


@dataclass(frozen=True)
class Floor:
    """A quotient, rounded down. The divisor is positive."""

    dividend: "Dim"
    divisor: "Dim"

    @cached_property
    def text(self) -> str:
        return f"floor({_bracketed(self.dividend)} / {_bracketed(self.divisor)})"


Atom = Symbol | Floor
Term = tuple[tuple[Atom, ...], int]
"""A sorted product of atoms, and its coefficient."""


@dataclass(frozen=True, repr=False)
class Polynomial:
    """Never a constant. The leading term comes first, in graded lexicographic order."""

    terms: tuple[Term, ...]

    @cached_property
    def text(self) -> str:
        def term(atoms: tuple[Atom, ...], factor: int) -> str:
            shown = [] if atoms and factor == 1 else [str(factor)]
            return " * ".join([*shown, *map(_text, atoms)])

        return " + ".join(starmap(term, self.terms))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        found: set[Symbol] = set()
        for atom in (atom for atoms, _ in self.terms for atom in atoms):
            if isinstance(atom, Symbol):
                found.add(atom)
            else:
                found |= symbols(atom.dividend) | symbols(atom.divisor)
        return frozenset(found)

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: "Dim") -> "Dim":
        return _sum([*self.terms, *terms(other)])

    def __mul__(self, other: "Dim") -> "Dim":
        return _sum(
            (tuple(sorted(left + right, key=_text)), a * b)
            for left, a in self.terms
            for right, b in terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, divisor: int) -> "Dim":
        return floor_div(self, divisor)

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: int) -> "Dim":
        return -self + other


Dim = int | Polynomial


def dim_of(*atoms: Atom) -> Dim:
    """Their product."""
    return _sum([(atoms, 1)])


def terms(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, Polynomial) else (((), dim),) * bool(dim)


def symbols(dim: Dim) -> frozenset[Symbol]:
    return dim.symbols if isinstance(dim, Polynomial) else frozenset()


def is_readable(dim: Dim) -> bool:
    """Whether a model can compute it."""
    return all(symbol.kind != "opaque" for symbol in symbols(dim))


def degree(dim: Dim) -> int:
    return len(dim.terms[0][0]) if isinstance(dim, Polynomial) else 0


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dividend` when it is multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    leading, coefficient = terms(divisor)[0]
    result: Dim = 0
    while dividend != 0:
        atoms, factor = terms(dividend)[0]
        rest = Counter(atoms)
        rest.subtract(leading)
        if factor % coefficient or min(rest.values(), default=0) < 0:
            return None
        term = dim_of(*rest.elements()) * (factor // coefficient)
        result, dividend = result + term, dividend - term * divisor
    return result


def floor_div(dividend: Dim, divisor: Dim) -> Dim:
    """For a positive divisor. Whole multiples move out, and nested divisions become one."""
    if (exact := quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Polynomial):
        return dim_of(Floor(dividend, divisor))
    whole = _sum((atoms, factor // divisor) for atoms, factor in terms(dividend))
    if isinstance(rest := dividend - whole * divisor, int):
        return whole
    for inner in _lone_floors(rest):
        flat = inner.dividend + (rest - dim_of(inner)) * inner.divisor
        return whole + floor_div(flat, inner.divisor * divisor)
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms if atoms))
    reduced = _sum((atoms, factor // common) for atoms, factor in rest.terms)
    return whole + dim_of(Floor(reduced, divisor // common))


def ceil_div(dividend: Dim, divisor: int) -> Dim:
    return floor_div(dividend + divisor - 1, divisor)


def substituted(dim: Dim, replace: Callable[[Symbol], Dim]) -> Dim:
    def factor_of(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return replace(atom)
        if (divisor := substituted(atom.divisor, replace)) == 0:
            raise Undecided
        return floor_div(substituted(atom.dividend, replace), divisor)

    return sum(factor * math.prod(map(factor_of, atoms)) for atoms, factor in terms(dim))


def hint(dim: Dim) -> int:
    """Its value in the sample."""
    number = dim if isinstance(dim, int) else substituted(dim, lambda symbol: symbol.hint)
    assert isinstance(number, int)
    return number


def slope(dim: Dim) -> Fraction:
    """How much a size of degree 1 gains, in the long run, as all its symbols grow by 1."""

    def of_atom(atom: Atom) -> Fraction:
        if isinstance(atom, Symbol):
            return Fraction(1)
        return slope(atom.dividend) / max(hint(atom.divisor), 1)

    return sum((factor * of_atom(atoms[0]) for atoms, factor in terms(dim) if atoms), Fraction(0))


def nearby(dim: Dim) -> list[int]:
    """Its values as all its symbols grow from the sample's, until its remainders repeat."""

    def period(dim: Dim) -> int:
        floors = (atom for atoms, _ in terms(dim) for atom in atoms if isinstance(atom, Floor))
        return math.lcm(*(period(each.dividend) * hint(each.divisor) for each in floors))

    def grown(by: int) -> int:
        return hint(substituted(dim, lambda symbol: symbol.hint + by))

    return list(map(grown, range(min(period(dim), _LONGEST_PERIOD) or 1)))


def is_nonnegative(dim: Dim, positive: Set[Symbol] = frozenset()) -> bool:
    """Whether `dim >= 0` is proven, given that the `positive` symbols are at least 1."""
    return (bound := _lower_bound(dim, positive)) is not None and bound >= 0


def described(guards: Set[Dim]) -> list[str]:
    """As comparisons. Each guard says that a size is not negative, and two may make an equality."""
    found = set()
    for guard in guards:
        left = _sum(term for term in terms(guard) if term[1] > 0)
        sides = str(left), str(left - guard)
        found.add(" == ".join(sorted(sides)[::-1]) if -guard in guards else " >= ".join(sides))
    return sorted(found, key=lambda text: (" == " not in text, text))


def _lower_bound(dim: Dim, positive: Set[Symbol]) -> int | None:
    def least(atom: Atom) -> int | None:
        if isinstance(atom, Symbol):
            return 1 if atom in positive else None if atom.kind == "entry" else 0
        if (bound := _lower_bound(atom.dividend, positive)) is None or bound < 0:
            return None
        return bound // atom.divisor if isinstance(atom.divisor, int) else 0

    total = 0
    for atoms, factor in terms(dim):
        bounds = [bound for bound in map(least, atoms) if bound is not None]
        if len(bounds) < len(atoms) or (atoms and factor < 0):
            return None
        total += factor * math.prod(bounds)
    return total


def _lone_floors(dim: Polynomial) -> Iterator[Floor]:
    for atoms, factor in dim.terms:
        is_lone = factor == 1 and len(atoms) == 1
        if is_lone and isinstance(atom := atoms[0], Floor) and isinstance(atom.divisor, int):
            yield atom


def _bracketed(dim: Dim) -> str:
    return f"({dim})" if " " in str(dim) else str(dim)


def _text(atom: Atom) -> str:
    return atom.text


def _sum(parts: Iterable[Term]) -> Dim:
    """A few nodes can square a size again and again, so one that grows too long is given up."""
    factors: Counter[tuple[Atom, ...]] = Counter()
    for atoms, factor in parts:
        factors[atoms] += factor
    kept = [(atoms, factor) for atoms, factor in factors.items() if factor]
    if not any(atoms for atoms, _ in kept):
        return factors[()]
    kept.sort(key=lambda term: (len(term[0]), list(map(_text, term[0]))), reverse=True)
    polynomial = Polynomial(tuple(kept))
    if len(polynomial.text) > _MOST_TEXT or any(abs(f) > _MOST_COEFFICIENT for _, f in kept):
        raise Undecided
    return polynomial
