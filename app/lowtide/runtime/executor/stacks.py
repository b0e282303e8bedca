"""Arrays that a loop reads or writes one row a trip."""

from typing import Any, NamedTuple

from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.runtime.executor.memory import Slot
from lowtide.runtime.kernels.call import Array, viewed_as


class Direction(NamedTuple):
    axis: int
    is_backwards: bool

    def rows(self, xp: Any, array: Array) -> Array:
        """A view with the row of each trip along its first axis."""
        rows = xp.moveaxis(array, self.axis, 0) if self.axis else array
        return rows[::-1] if self.is_backwards else rows


class Stack:
    """An output that gains a row on each trip. Rows go straight to their place while they fit."""

    def __init__(self, row: Slot, whole: Slot, row_info: TensorInfo, direction: Direction) -> None:
        self._row, self._whole, self._row_info, self._direction = row, whole, row_info, direction
        self._xp = whole.arena.xp
        self._trips: int | None = None
        self._count = 0
        self._array: Any = None

    def begin(self, trips: int | None) -> None:
        """Only a Scan knows its trips ahead."""
        self._trips, self._count, self._array = trips, 0, None

    def add(self, trip: int) -> None:
        row = self._row.value
        if self._array is None:
            self._array = self._opened(row)
        elif self._trips is None and trip == len(self._array):
            self._array = self._xp.concatenate((self._array, self._xp.empty_like(self._array)))
        target = self._direction.rows(self._xp, self._array)[trip, ...]
        if target.shape != row.shape:
            raise ValueError(f"{self._row.name} changes shape from {target.shape} to {row.shape}")
        target[...] = row
        self._count = trip + 1

    def end(self) -> None:
        if self._array is None:
            info = self._row_info
            array = self._xp.empty(self._shape(info.shape, 0), info.dtype.numpy())
        else:
            array = self._array[: self._count] if self._trips is None else self._array
        self._whole.store(array)
        self._array = None

    def _opened(self, row: Array) -> Array:
        """With no trip count, as many rows as the place holds."""
        home = self._whole.home
        room_rows = 0 if home is None else home.nbytes // max(row.nbytes, 1)
        shape = self._shape(row.shape, self._trips or max(room_rows, 1))
        room = None if home is None else viewed_as(home, shape, row.dtype)
        return self._xp.empty(shape, row.dtype) if room is None else room

    def _shape(self, row: tuple[int, ...], count: int) -> tuple[int, ...]:
        axis = self._direction.axis % (len(row) + 1)
        return (*row[:axis], count, *row[axis:])
