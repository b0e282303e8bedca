"""Buffers: sizes with lifetimes, which is all that a packer needs to know of a graph."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# Leaves room in 64 bits for padding and for recomputed copies.
MAX_TOTAL_BYTES = 2**56
NO_OFFSET = -1


class Buffer(NamedTuple):
    """`size` bytes, live over the half-open steps [lower, upper)."""

    id: str
    lower: int
    upper: int
    size: int


class Gap(NamedTuple):
    """Over the steps [lower, upper), a buffer holds only its bytes [bottom, top), if any."""

    lower: int
    upper: int
    bottom: int = 0
    top: int = 0


@dataclass(frozen=True, eq=False)
class Constraints:
    """What a buffer list may ask of each buffer. `fixed` and `hint` are offsets or NO_OFFSET."""

    alignment: NDArray[np.int64]
    fixed: NDArray[np.int64]
    hint: NDArray[np.int64]
    gaps: Mapping[int, tuple[Gap, ...]]
    """By row: in order of time, apart from each other, and within the buffer."""


class Pieces(NamedTuple):
    """Buffer `row` holds its bytes [bottom, top) over the steps [lower, upper). None is empty."""

    row: NDArray[np.int64]
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    bottom: NDArray[np.int64]
    top: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class BufferList:
    """Buffers held by column. Iterating or indexing gives `Buffer` rows."""

    ids: tuple[str, ...]
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    size: NDArray[np.int64]
    constraints: Constraints | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, buffers: Iterable[Buffer]) -> Self:
        ids, *columns = tuple(zip(*buffers, strict=True)) or ((), (), (), ())
        return cls(ids, *(np.array(column, dtype=np.int64) for column in columns))

    @property
    def occupying(self) -> NDArray[np.bool_]:
        """Which buffers hold at least one byte for at least one step."""
        return (self.size > 0) & (self.lower < self.upper)

    @property
    def gaps(self) -> Mapping[int, tuple[Gap, ...]]:
        return self.constraints.gaps if self.constraints else {}

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Buffer:
        return Buffer(
            self.ids[row], int(self.lower[row]), int(self.upper[row]), int(self.size[row])
        )

    def __iter__(self) -> Iterator[Buffer]:
        return map(Buffer, self.ids, self.lower.tolist(), self.upper.tolist(), self.size.tolist())


def pieces_of(buffers: BufferList) -> Pieces:
    """What the buffers hold: one piece each, unless they have gaps."""
    is_whole = buffers.occupying
    is_whole[list(buffers.gaps)] = False
    rows = np.flatnonzero(is_whole)
    whole = (rows, buffers.lower[rows], buffers.upper[rows], 0 * rows, buffers.size[rows])
    cut = [(row, *held) for row, gaps in buffers.gaps.items() for held in _held(buffers[row], gaps)]
    return Pieces(*np.hstack((whole, np.array(cut, dtype=np.int64).reshape(-1, 5).T)))


def live_profile(buffers: BufferList) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The steps at which a buffer or a gap starts or ends, and the bytes live from each on."""
    lower, upper, held_bytes = buffers.lower, buffers.upper, buffers.size
    if buffers.gaps:
        _, lower, upper, bottom, top = pieces_of(buffers)
        held_bytes = top - bottom
    steps, at = np.unique(np.concatenate((lower, upper)), return_inverse=True)
    change_bytes = np.zeros(len(steps), dtype=np.int64)
    np.add.at(change_bytes, at, np.concatenate((held_bytes, -held_bytes)))
    return steps, np.cumsum(change_bytes)


def peak_bytes(buffers: BufferList) -> int:
    """The most bytes live at one step. No arena can be smaller."""
    return int(live_profile(buffers)[1].max(initial=0))


def _held(buffer: Buffer, gaps: tuple[Gap, ...]) -> Iterator[tuple[int, int, int, int]]:
    since = buffer.lower
    for gap in (*gaps, Gap(buffer.upper, buffer.upper)):
        for lower, upper, bottom, top in ((since, gap.lower, 0, buffer.size), gap):
            if lower < upper and bottom < top:
                yield lower, upper, bottom, top
        since = gap.upper
