"""Other shapes of a model's inputs. They owe nothing to the sizes that the search looks at.

onnxruntime enforces no dimension's name, so axes change in groups and also one at a time. Which
shapes a model takes is not known in advance, so each aim comes with alternatives, in order.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count, islice, product
from typing import Self

from lowtide.graph.onnx.interface import DeclaredInput, Dynamic
from lowtide.graph.onnx.tensor_info import Feeds

Axis = tuple[str, int]
"""An input's name, and the position of one of its axes."""

Lengths = Mapping[Axis, int]
_Group = tuple[Axis, ...]

_STRIDE = 32  # Five halvings, as most convolutional networks have.
_MOST_SUMS = 4
_MOST_OF_A_SERIES = 3


@dataclass(frozen=True)
class DynamicAxes:
    sample: Lengths
    names: Mapping[Axis, str]
    """Empty for an axis that has none."""

    @classmethod
    def of(cls, inputs: Sequence[DeclaredInput], sample: Feeds) -> Self:
        names = {
            (each.name, at): dimension.name if dimension.named else ""
            for each in inputs
            for at, dimension in enumerate(each.dimensions_at(sample[each.name].ndim))
            if isinstance(dimension, Dynamic)
        }
        return cls({(name, at): sample[name].shape[at] for name, at in names}, names)

    def small(self) -> Iterator[Lengths]:
        """Alternatives in which all axes are short, and as unequal as the model allows."""
        for stride in (1, _STRIDE, 4 * _STRIDE):
            for groups in self._partitions:
                steps = count(stride, stride) if stride > 1 else _primes_from(3)
                long = [group for group in groups if self._length(group) > stride]
                yield self._shortened(dict(zip(long, steps, strict=False)))

    def halved(self) -> Iterator[Lengths]:
        """Alternatives that are long enough for loops to make several trips, the last one short."""
        for groups, strided in product(self._partitions, (False, True)):
            chosen: dict[_Group, int] = {}
            for group in groups:
                half = -(-self._length(group) // 2)
                steps = count(half + -half % _STRIDE, _STRIDE) if strided else _primes_from(half)
                chosen[group] = next(each for each in steps if each not in chosen.values())
            yield self._shortened(chosen)

    def shrinking(self) -> Iterator[list[Lengths]]:
        """For each group, alternatives for it alone: the weights may fix an axis that is open."""
        for group in self._groups:
            length = self._length(group)
            shorter = (each for each in (3, _STRIDE, length // 2) if 0 < each < length)
            yield [dict.fromkeys(group, each) for each in shorter]

    def alone(self, base: Lengths) -> Iterator[list[Lengths]]:
        """Each group, then each axis: at 1, at a prime, and above the sample's length."""
        for group in dict.fromkeys([*self._groups, *((axis,) for axis in self._distinct_axes)]):
            length, above = base[group[0]], self._length(group) + 1
            prime = next(each for each in _primes_from(2) if each not in base.values())
            for choices in (
                [1],
                [prime, length + _STRIDE, 2 * length],
                [next(_primes_from(above)), above + -above % _STRIDE],
            ):
                yield [{**base, **dict.fromkeys(group, each)} for each in choices]

    def broadcasting(self, base: Lengths, others: Sequence[int]) -> Iterator[list[Lengths]]:
        """An axis of 1 takes one of the `others`, or one is long and the rest of its group is 1."""
        for axis in (each for each in self._distinct_axes if base[each] == 1):
            yield [{**base, axis: length} for length in others if length > 1]
        for group in self._groups:
            for axis in (each for each in self._distinct_axes if each in group and len(group) > 1):
                yield [{**base, **dict.fromkeys(group, 1), axis: max(base[axis], 3)}]

    def at(self, base: Lengths, name: str, length: int) -> Iterator[list[Lengths]]:
        """Each group that the input has an axis of, at a length that the model looks for."""
        for group in self._groups:
            if any(axis[0] == name for axis in group):
                yield [{**base, **dict.fromkeys(group, length)}]

    def with_sums_kept(self, lengths: Lengths) -> Iterator[Lengths]:
        """An axis may be as long as two others together, as a mask is for a past and a prompt."""
        groups = self._grouped(self.names.__getitem__)
        sums = (
            {**lengths, **dict.fromkeys(total, lengths[first[0]] + lengths[second[0]])}
            for first, second in combinations(groups, 2)
            for total in groups
            if total not in (first, second)
            and self._length(total) == self._length(first) + self._length(second)
        )
        return islice(sums, _MOST_SUMS)

    @property
    def _partitions(self) -> list[list[_Group]]:
        """Ever coarser guesses at which axes must be equal, each with its shortest group first."""
        keys: list[Callable[[Axis], Hashable]] = [
            lambda axis: (self.names[axis], axis[1]),
            lambda axis: self.names[axis],
            lambda _: None,
        ]
        return [self._grouped(key) for key in keys]

    @property
    def _groups(self) -> list[_Group]:
        return list(dict.fromkeys(group for each in self._partitions for group in each))

    @property
    def _distinct_axes(self) -> list[Axis]:
        """The first few of a numbered series of inputs, such as caches, stand for the rest."""
        series: defaultdict[Axis, list[Axis]] = defaultdict(list)
        for name, at in self.sample:
            series[re.sub(r"\d+", "", name), at].append((name, at))
        return [axis for axes in series.values() for axis in axes[:_MOST_OF_A_SERIES]]

    def _grouped(self, key: Callable[[Axis], Hashable]) -> list[_Group]:
        groups: defaultdict[Hashable, list[Axis]] = defaultdict(list)
        for axis, length in self.sample.items():
            groups[key(axis), length].append(axis)
        return sorted(map(tuple, groups.values()), key=self._length)

    def _length(self, group: _Group) -> int:
        return self.sample[group[0]]

    def _shortened(self, chosen: Mapping[_Group, int]) -> Lengths:
        limits = {axis: length for group, length in chosen.items() for axis in group}
        return {axis: min(own, limits.get(axis, own)) for axis, own in self.sample.items()}


def _primes_from(least: int) -> Iterator[int]:
    numbers = count(max(least, 2))
    return (n for n in numbers if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
