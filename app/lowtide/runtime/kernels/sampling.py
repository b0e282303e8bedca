"""GridSample, linear or nearest, in any number of spatial axes."""

import itertools
import math

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable, Unsupported
from lowtide.runtime.kernels.tiles import tiles
from lowtide.runtime.kernels.working import widened

KERNELS = KernelTable()


@KERNELS.rule("GridSample")
def _grid_sample(call: Call) -> Array:
    x, grid = call.operand(0), call.operand(1)
    if "cubic" in call.attr("mode", "linear") or x.dtype.kind != "f":
        raise Unsupported
    out = call.out(0, (*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for image, points, target in zip(x, grid, out, strict=True):
        for channels, *box in tiles(call, target.shape):
            # The grid lists its coordinates innermost first.
            along = [
                _taps(call, widened(points[*box, -1 - axis]), length)
                for axis, length in enumerate(image.shape[1:])
            ]
            target[channels, *box] = sum(
                image[channels, *(at for at, _ in corner)] * math.prod(w for _, w in corner)
                for corner in itertools.product(*along)
            )
    return out


def _taps(call: Call, coordinates: Array, length: int) -> list[tuple[Array, Array]]:
    """The indices that each point reads along one axis, with their weights."""
    xp, padding = call.xp, call.attr("padding_mode", "zeros")
    low, span = (0.0, length - 1) if call.attr("align_corners") else (-0.5, length)
    at = low + (coordinates + 1) / 2 * span
    if padding == "reflection" and span:
        at = low + span - abs((at - low) % (2 * span) - span)
    if padding != "zeros":
        at = at.clip(0, length - 1)
    if call.attr("mode") == "nearest":
        taps = [(xp.rint(at), xp.ones_like(at))]
    else:
        below = xp.floor(at)
        taps = [(below, 1 - (at - below)), (below + 1, at - below)]
    return [
        (i.astype(np.int64).clip(0, length - 1), xp.where((i >= 0) & (i < length), weight, 0))
        for i, weight in taps
    ]
