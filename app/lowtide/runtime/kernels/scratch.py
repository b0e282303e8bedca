"""The working space that all kernels share: a stack of bytes whose size no model changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

CACHE_LINE_BYTES = 64
_CPU_BYTES = 4 << 20
_GPU_BYTES = 64 << 20
_PADDING_BYTES = 32 * CACHE_LINE_BYTES
"""Left aside for rounding each of a tile's arrays up to a cache line."""


def scratch_bytes(xp: Any) -> int:
    """The same under every plan. Tiles are cut to fit it, and their sizes decide the rounding."""
    return _CPU_BYTES if xp is np else _GPU_BYTES


@dataclass(slots=True)
class Scratch:
    """Taking raises `top`, and setting `top` back frees all that was taken since."""

    size_bytes: int = _CPU_BYTES
    block: Any = None
    """The bytes themselves. Outside an arena there are none, and only the count is kept."""
    top: int = 0
    peak_bytes: int = 0
    """The highest top since `clear`. Above `size_bytes`, something did not fit."""

    @property
    def free_bytes(self) -> int:
        return max(0, self.size_bytes - self.top - _PADDING_BYTES)

    def take(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        """A dense array with any contents, or None if it can't lie here."""
        start = -(-self.top // CACHE_LINE_BYTES) * CACHE_LINE_BYTES
        self.top = end = start + math.prod(shape) * dtype.itemsize
        self.peak_bytes = max(self.peak_bytes, end)
        if self.block is None or not start < end <= self.size_bytes or dtype.kind in "OUST":
            return None
        return self.block[start:end].view(dtype).reshape(shape)

    def clear(self) -> None:
        self.top = self.peak_bytes = 0
