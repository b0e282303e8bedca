"""Cuts arrays into tiles, so that a kernel's temporaries stay small whatever its operands."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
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
    call: Call,
    shape: Sequence[int],
    whole: Collection[int] = (),
    elements: int = TILE_ELEMENTS,
    bytes_each: float = 0,
) -> Iterator[Tile]:
    """Boxes of at most `elements`, and no more than fit the scratch space at `bytes_each`.

    A box is larger only if the `whole` axes alone are. With no whole axes, each is one run of a
    dense array. The scratch space that a tile takes is freed when the next is asked for.
    """
    most_elements = elements if call.xp is np else max(elements, _GPU_ELEMENTS)
    if bytes_each:
        most_elements = min(most_elements, int(call.space.free_bytes / bytes_each))
    top = call.space.top
    for tile in _boxes(shape, whole, most_elements):
        yield tile
        call.space.top = top


def _boxes(shape: Sequence[int], whole: Collection[int], most_elements: int) -> Iterator[Tile]:
    """Inner axes are taken whole while they fit. The first that does not is cut evenly."""
    if 0 in (length for axis, length in enumerate(shape) if axis not in whole):
        return iter(())
    most_length = most_elements // max(1, math.prod(shape[axis] for axis in whole))
    cuts = []
    for axis, length in reversed(list(enumerate(shape))):
        if axis in whole or length <= most_length:
            cuts.append([slice(0, length)])
            most_length //= 1 if axis in whole else length
        else:
            cuts.append(even_cuts(length, max(1, most_length)))
            most_length = 1
    return itertools.product(*reversed(cuts))


def even_cuts(length: int, most_length: int) -> list[slice]:
    """The fewest runs that cover an axis, of about one length."""
    step = math.ceil(length / math.ceil(length / most_length)) if length else 1
    return [slice(at, min(at + step, length)) for at in range(0, length, step)]


def filled(call: Call, out: Array, make: Callable[[Tile], Array]) -> Array:
    """Tiles come in the order of the elements, so their size changes no number that is drawn."""
    for tile in tiles(call, out.shape):
        out[tile] = call.xp.asarray(make(tile))
    return out


def part(array: Array | None, tile: Tile) -> Array:
    """What a tile reads of an operand that broadcasts. Axes of length one stay so."""
    if array is None or array.ndim == 0:
        return array
    cuts = zip(array.shape, tile[len(tile) - array.ndim :], strict=True)
    return array[tuple([WHOLE if length == 1 else cut for length, cut in cuts])]


def extents(tile: Tile) -> tuple[int, ...]:
    return tuple([cut.stop - cut.start for cut in tile])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Indexes one axis, and takes the others whole."""
    return (*[WHOLE] * axis, index)


def is_tuned(*arrays: Array) -> bool:
    """Whether the compiled CPU loops take these: dense float32 arrays in main memory."""
    return all(
        isinstance(x, np.ndarray) and x.dtype == np.float32 and x.flags.c_contiguous for x in arrays
    )
