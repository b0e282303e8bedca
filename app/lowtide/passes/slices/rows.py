"""The rows of one axis that a slice keeps, at any length of that axis."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

from lowtide.graph.onnx.operators import FAR

_LONGEST_AXIS = 1 << 40


@dataclass(frozen=True)
class Rows:
    """`start:stop:step` with a positive step, for which ONNX's Slice means what numpy does."""

    start: int = 0
    stop: int = FAR
    step: int = 1

    @classmethod
    def around(cls, entry: int | slice) -> Self:
        """For an integer its one row, and for a backward range all the rows between its ends."""
        if isinstance(entry, int):
            return cls(clamped(entry), _after(entry))
        start, stop, step = entry.start, entry.stop, clamped(entry.step or 1)
        if step > 0:
            return cls(clamped(start or 0), FAR if stop is None else clamped(stop), step)
        return cls(0 if stop is None else _after(stop), FAR if start is None else _after(start))

    def count(self, length: int) -> int:
        return len(range(length)[self.start : self.stop : self.step])

    def nonempty_lengths(self, known: int) -> tuple[int, int | None]:
        """The least and the greatest length at which it keeps a row, given one at which it does."""
        least = bisect_left(range(known), True, key=lambda length: self.count(length) > 0)
        beyond = bisect_left(range(FAR), True, known, key=lambda length: not self.count(length))
        return least, None if beyond == FAR else beyond - 1


ALL = Rows()


def clamped(index: int) -> int:
    return max(-_LONGEST_AXIS, min(index, _LONGEST_AXIS))


def _after(index: int) -> int:
    return FAR if index == -1 else clamped(index + 1)
