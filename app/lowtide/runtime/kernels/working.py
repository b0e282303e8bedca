"""The arrays in which a kernel works on a tile: their type, and their room in the scratch space."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import Array, Call


def working_type(dtype: Any) -> np.dtype[Any]:
    """Floats of under 32 bits are computed in float32, and rounded once."""
    kind: np.dtype[Any] = np.dtype(dtype)
    return np.dtype(np.float32) if kind.itemsize < 4 and "float" in kind.name else kind


def widened(array: Array) -> Array:
    return array.astype(working_type(array.dtype), copy=False)


def staged(call: Call, array: Array, dtype: Any = None) -> Array:
    """The array in its working type, or in `dtype`: itself, or a copy in the scratch space."""
    copy = stand_in(call, array, dtype)
    if copy is not array:
        copy[...] = array
    return copy


def stand_in(call: Call, target: Array, dtype: Any = None) -> Array:
    """Where to compute a tile in its working type, or in `dtype`: in its own place if it can be.

    Assign it to the target afterwards, which costs nothing if they are one.
    """
    kind = working_type(target.dtype) if dtype is None else dtype
    return target if target.dtype == kind else call.scratch(target.shape, kind)


def spare(call: Call, like: Array) -> Array:
    return call.scratch(like.shape, like.dtype)


def statistic(call: Call, name: str, x: Array, axes: Sequence[int]) -> Array:
    """A reduction such as `sum` or `max` in the scratch space, with its axes kept."""
    kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return getattr(x, name)(axis=tuple(axes), keepdims=True, out=call.scratch(kept, x.dtype))


def is_tuned(*arrays: Array) -> bool:
    """Whether the compiled CPU loops take these: dense float32 arrays in main memory."""
    return all(
        isinstance(x, np.ndarray) and x.dtype == np.float32 and x.flags.c_contiguous for x in arrays
    )
