"""Smaller sizes of a dynamic model's inputs: to time it at, or because it is too large to run."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Self

from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import DeclaredInput, declared_inputs
from lowtide.graph.onnx.sizes import Sizes
from lowtide.graph.onnx.tensor_info import TensorInfo

_Group = tuple[str, int]
"""Dimensions that change together: their name, if they have one, and their size."""

_STRIDE = 32  # Five halvings, as most convolutional networks have.


def other_sizes(model: OnnxModel, sizes: Mapping[str, TensorInfo]) -> list[Sizes]:
    """Distinct further sizes, none larger in total. A model need not run at all of them.

    Dimensions of one size stay equal if they have the same name or none.
    """
    layout = _Layout.of(model, sizes)
    return layout.varied(layout.groups)


def tolerated_sizes(
    model: OnnxModel, sizes: Mapping[str, TensorInfo], takes: Callable[[Sizes], bool]
) -> list[Sizes]:
    """For a model that takes no `other_sizes`: those that vary only what may be halved alone.

    A file may leave open a size that its weights fix, such as the number of channels.
    """
    layout = _Layout.of(model, sizes)
    free = [
        group
        for group in layout.groups
        if takes(layout.at({group: _smaller(group) if _size(group) > 1 else 2}))
    ]
    return layout.varied(free) if len(free) < len(layout.groups) else []


def halved_sizes(model: OnnxModel, sizes: Mapping[str, TensorInfo]) -> Iterator[Sizes]:
    """Ever smaller ones. The longest dimension is halved first, so that all stay long."""
    layout = _Layout.of(model, sizes)
    chosen = {group: _size(group) for group in layout.groups}
    while chosen and chosen[longest := max(chosen, key=chosen.__getitem__)] > 1:
        chosen[longest] = _smaller((longest[0], chosen[longest]))
        yield layout.at(chosen)


@dataclass(frozen=True)
class _Layout:
    """Each input's dimensions, as fixed sizes and groups."""

    sizes: Mapping[str, TensorInfo]
    dimensions: Mapping[str, list[int | _Group]]

    @classmethod
    def of(cls, model: OnnxModel, sizes: Mapping[str, TensorInfo]) -> Self:
        inputs = declared_inputs(model.ir)
        return cls(sizes, {i.name: list(_groups(i, sizes[i.name].shape)) for i in inputs})

    @property
    def groups(self) -> list[_Group]:
        """The shortest first. An empty one, such as a decoder's first past, stays empty."""
        found = (g for each in self.dimensions.values() for g in each if isinstance(g, tuple))
        return sorted(filter(_size, dict.fromkeys(found)), key=_size)

    def at(self, chosen: Mapping[_Group, int]) -> Sizes:
        """A group that is not chosen keeps its size."""

        def size(each: int | _Group) -> int:
            return each if isinstance(each, int) else chosen.get(each, _size(each))

        return {
            name: TensorInfo(self.sizes[name].dtype, tuple(map(size, dimensions)))
            for name, dimensions in self.dimensions.items()
        }

    def varied(self, groups: list[_Group]) -> list[Sizes]:
        primes = dict(zip(groups, filter(_is_prime, count(3)), strict=False))
        if _elements(self.at(primes)) > _elements(self.sizes):
            primes = {group: _prime_up_to(min(p, _size(group))) for group, p in primes.items()}
        choices = [
            dict.fromkeys(groups, 1),
            primes,
            {group: _prime_up_to(_half(group)) for group in groups},
            {group: _strided_half(group) for group in groups},
        ]
        distinct = {tuple(choice[group] for group in groups): choice for choice in choices}
        distinct.pop(tuple(map(_size, groups)), None)
        return [self.at(choice) for choice in distinct.values()]


def _groups(declared: DeclaredInput, shape: tuple[int, ...]) -> Iterator[int | _Group]:
    for dimension, size in zip(declared.dimensions_at(len(shape)), shape, strict=True):
        if isinstance(dimension, int):
            yield size
        else:
            yield dimension.name if dimension.named else "", size


def _size(group: _Group) -> int:
    return group[1]


def _half(group: _Group) -> int:
    return -(-_size(group) // 2)


def _strided_half(group: _Group) -> int:
    if _size(group) < _STRIDE:
        return _half(group)
    return max(_STRIDE, _half(group) // _STRIDE * _STRIDE)


def _smaller(group: _Group) -> int:
    return _strided_half(group) if _size(group) > _STRIDE else _half(group)


def _elements(sizes: Mapping[str, TensorInfo]) -> int:
    return sum(info.elements for info in sizes.values())


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))


def _prime_up_to(limit: int) -> int:
    """Or 1, if the limit is 1."""
    return next(filter(_is_prime, range(limit, 0, -1)))
