"""Buffers: sizes with lifetimes, which is all that a packer needs to know of a graph."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# Leaves room in 64 bits for padding and for recomputed copies.
MAX_TOTAL_BYTES = 2**56


class Buffer(NamedTuple):
    """`size` bytes, live over the half-open steps [lower, upper)."""

    id: str
    lower: int
    upper: int
    size: int


@dataclass(frozen=True, eq=False)
class BufferList:
    """Buffers held by column. Iterating or indexing gives `Buffer` rows."""

    ids: tuple[str, ...]
    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    size: NDArray[np.int64]

    @classmethod
    def of(cls, buffers: Iterable[Buffer]) -> Self:
        ids, *columns = tuple(zip(*buffers, strict=True)) or ((), (), (), ())
        return cls(ids, *(np.array(column, dtype=np.int64) for column in columns))

    @property
    def occupying(self) -> NDArray[np.bool_]:
        """Which buffers hold at least one byte for at least one step."""
        return (self.size > 0) & (self.lower < self.upper)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Buffer:
        return Buffer(
            self.ids[row], int(self.lower[row]), int(self.upper[row]), int(self.size[row])
        )

    def __iter__(self) -> Iterator[Buffer]:
        return map(Buffer, self.ids, self.lower.tolist(), self.upper.tolist(), self.size.tolist())


def live_profile(buffers: BufferList) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The steps at which a buffer starts or ends, and the bytes live from each to the next."""
    steps, at = np.unique(np.concatenate((buffers.lower, buffers.upper)), return_inverse=True)
    change_bytes = np.zeros(len(steps), dtype=np.int64)
    np.add.at(change_bytes, at, np.concatenate((buffers.size, -buffers.size)))
    return steps, np.cumsum(change_bytes)


def peak_bytes(buffers: BufferList) -> int:
    """The most bytes live at one step. No arena can be smaller."""
    return int(live_profile(buffers)[1].max(initial=0))
