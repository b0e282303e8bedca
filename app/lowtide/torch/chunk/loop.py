"""A loop as it runs: it takes each trip's pieces, calls its body, and gathers the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import sympy
import torch
from torch import Tensor

from lowtide.torch.chunk.cuts import Bindings, Cut, Size, Window, evaluated
from lowtide.torch.operators import Composite

_CACHED_SIZES = 64


@dataclass(frozen=True)
class Span:
    """The symbols for the part of a window that falls into one trip."""

    start: sympy.Symbol
    """Counted from the trip's first row."""
    rows: sympy.Symbol


@dataclass(frozen=True)
class Operand:
    cut: Cut | None
    is_copied: bool
    """Its piece would have gaps. Some kernels take for granted the layout that they were given."""


@dataclass(frozen=True)
class Result:
    cut: Cut | None
    """Without one, it is a sum that the body adds to."""
    shape: tuple[Size, ...]
    stride: tuple[Size, ...]
    dtype: torch.dtype
    device: torch.device

    def allocate(self, bindings: Bindings) -> Tensor:
        shape, stride = ([evaluated(n, bindings) for n in it] for it in (self.shape, self.stride))
        tensor = torch.empty_strided(shape, stride, dtype=self.dtype, device=self.device)
        return tensor if self.cut else tensor.zero_()


@dataclass(frozen=True)
class _Rows:
    """A cut in one trip."""

    axis: int
    factors: tuple[int, int, int]
    start: int
    count: int

    def view_of(self, tensor: Tensor) -> Tensor:
        """A view, with the cut axis as its three factors."""
        unflattened = torch.unflatten(tensor, self.axis, self.factors)
        return unflattened.narrow(self.axis + 1, self.start, self.count)

    def piece_of(self, tensor: Tensor) -> Tensor:
        """Flattening would change a single row's stride, and so hide its memory format."""
        if self.factors[0] == self.factors[2] == 1:
            return tensor.narrow(self.axis, self.start, self.count)
        return self.view_of(tensor).flatten(self.axis, self.axis + 2)

    def copy_of(self, tensor: Tensor) -> Tensor:
        """Axes that the tensor is broadcast along stay so."""
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        distinct = tensor.as_strided([size if step else 1 for size, step in axes], tensor.stride())
        shape = [-1 if axis == self.axis else size for axis, size in enumerate(tensor.shape)]
        return self.view_of(distinct).clone().flatten(self.axis, self.axis + 2).expand(shape)


@dataclass(frozen=True)
class _Trip:
    rows: dict[Cut, _Rows]
    sizes: list[int]


@dataclass(eq=False)
class Loop(Composite):
    body: Callable[..., Sequence[Tensor]]
    """Takes the operands' pieces, the sums and the `sizes`. Gives the other results' pieces."""
    operands: Sequence[Operand]
    results: Sequence[Result]
    sizes: Sequence[Size]
    symbols: Sequence[sympy.Symbol]
    """The dynamic sizes that a call gives."""
    spans: dict[Window, Span]
    step: Size
    seconds: float
    scratch_bytes: int
    is_worth_rerunning: bool = True
    trips: Callable[[tuple[int, ...]], list[_Trip]] = field(init=False, repr=False)

    __name__ = "loop"

    def __post_init__(self) -> None:
        self.trips = lru_cache(_CACHED_SIZES)(self._trips)

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[int]) -> list[Tensor]:
        bindings = dict(zip(self.symbols, numbers, strict=True))
        results = [result.allocate(bindings) for result in self.results]
        for trip in self.trips(tuple(numbers)):
            self._run(trip, tensors, results)
        return results

    def _run(self, trip: _Trip, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        def piece(tensor: Tensor, operand: Operand) -> Tensor:
            if operand.cut is None:
                return tensor
            rows = trip.rows[operand.cut]
            return rows.copy_of(tensor) if operand.is_copied else rows.piece_of(tensor)

        cuts = [result.cut for result in self.results]
        sums = (tensor for tensor, cut in zip(results, cuts, strict=True) if not cut)
        places = [trip.rows[cut].view_of(it) for it, cut in zip(results, cuts, strict=True) if cut]
        made = self.body(*map(piece, tensors, self.operands), *sums, *trip.sizes)
        for place, each in zip(places, made, strict=True):
            place.copy_(each.view(place.shape))

    def _trips(self, numbers: tuple[int, ...]) -> list[_Trip]:
        """They cover all the windows, so a trip may have no rows of some."""
        bindings = dict(zip(self.symbols, numbers, strict=True))
        ranges = {}
        for window in self.spans:
            offset = evaluated(window.offset, bindings)
            ranges[window] = range(offset, offset + evaluated(window.rows, bindings))
        first = min(each.start for each in ranges.values())
        last = max(each.stop for each in ranges.values())
        step = max(evaluated(self.step, bindings), 1)
        return [self._trip(at, at + step, ranges, bindings) for at in range(first, last, step)]

    def _trip(
        self, start: int, stop: int, ranges: dict[Window, range], bindings: Bindings
    ) -> _Trip:
        parts, known = {}, dict(bindings)
        for window, rows in ranges.items():
            low, high = (min(max(at, rows.start), rows.stop) for at in (start, stop))
            parts[window] = low - rows.start, high - low
            known |= {self.spans[window].start: low - start, self.spans[window].rows: high - low}

        def rows_of(cut: Cut) -> _Rows:
            outer, inner = evaluated(cut.outer, known), evaluated(cut.inner, known)
            return _Rows(cut.axis, (outer, len(ranges[cut.window]), inner), *parts[cut.window])

        cuts = {each.cut for each in self.operands} | {each.cut for each in self.results}
        sizes = [evaluated(size, known) for size in self.sizes]
        return _Trip({cut: rows_of(cut) for cut in cuts if cut}, sizes)
