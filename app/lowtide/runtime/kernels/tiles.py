"""Cutting arrays into pieces, so that a kernel's temporaries stay small whatever its operands."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from lowtide.runtime.kernels.call import Array, Call

Tile: TypeAlias = tuple[slice, ...]

TILE_ELEMENTS = 1 << 15
"""A few float32 tiles fit in a core's second-level cache."""
BLOCK_ELEMENTS = 1 << 18
"""For operands of a matrix product, which needs more to amortise its packing."""
_GPU_ELEMENTS = 1 << 21
WHOLE = slice(None)


def tiles(
    call: Call, shape: Sequence[int], whole: Collection[int] = (), elements: int = TILE_ELEMENTS
) -> Iterator[Tile]:
    """Boxes of at most `elements`, unless the `whole` axes alone hold more.

    With no whole axes, each is one run of a dense array.
    """
    if 0 in (length for axis, length in enumerate(shape) if axis not in whole):
        return iter(())
    room = elements if call.xp is np else max(elements, _GPU_ELEMENTS)
    room //= max(1, math.prod(shape[axis] for axis in whole))
    cuts = []
    for axis, length in reversed(list(enumerate(shape))):
        if axis in whole or length <= room:
            cuts.append([slice(0, length)])
            room //= 1 if axis in whole else length
        else:
            step = math.ceil(length / math.ceil(length / max(1, room)))
            cuts.append([slice(at, min(at + step, length)) for at in range(0, length, step)])
            room = 1
    return itertools.product(*reversed(cuts))


def part(array: Array | None, tile: Tile) -> Array:
    """What a tile reads of an operand that broadcasts. Axes of length one stay so."""
    if array is None or array.ndim == 0:
        return array
    cuts = zip(array.shape, tile[len(tile) - array.ndim :], strict=True)
    return array[tuple([WHOLE if length == 1 else cut for length, cut in cuts])]


def extents(tile: Tile) -> tuple[int, ...]:
    return tuple([cut.stop - cut.start for cut in tile])


def working_type(dtype: Any) -> np.dtype[Any]:
    """Floats of under 32 bits are computed in float32, and rounded once."""
    kind: np.dtype[Any] = np.dtype(dtype)
    return np.dtype(np.float32) if kind.itemsize < 4 and "float" in kind.name else kind


def widened(array: Array) -> Array:
    return array.astype(working_type(array.dtype), copy=False)


def is_tuned(*arrays: Array) -> bool:
    """Whether the compiled CPU loops take these: dense float32 arrays in main memory."""
    return all(
        isinstance(x, np.ndarray) and x.dtype == np.float32 and x.flags.c_contiguous for x in arrays
    )


def wants(call: Call, index: int) -> bool:
    """Whether the node has this optional output."""
    outputs = call.node.outputs
    return index < len(outputs) and outputs[index].name != ""
