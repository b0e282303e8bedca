"""Pools, as one pass over a tile for each place in the kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported
from lowtide.runtime.kernels.reductions import lowest
from lowtide.runtime.kernels.tiles import Tile, extents, tiles
from lowtide.runtime.kernels.windows import Windows, sliding


@KERNELS.rule("MaxPool")
def _max_pool(call: Call) -> list[Array]:
    x, windows, out = _prepare(call)
    indices = call.out(1, out.shape, np.int64) if call.wants(1) else None
    for tile in tiles(call, out.shape):
        best = out[tile]
        best[...] = lowest(x.dtype)
        if indices is not None:
            indices[tile] = -1
        for reached, pixels in _taps(windows, tile):
            if indices is not None:
                found = indices[tile][reached]
                better = (x[pixels] > best[reached]) | (found < 0)
                call.xp.copyto(found, _flat_indices(call, x.shape, pixels), where=better)
            call.xp.maximum(best[reached], x[pixels], out=best[reached])
    return [out] if indices is None else [out, indices]


@KERNELS.rule("AveragePool")
def _average_pool(call: Call) -> Array:
    x, windows, out = _prepare(call)
    for tile in tiles(call, out.shape):
        total = call.stand_in(out[tile])
        total[...] = 0
        for reached, pixels in _taps(windows, tile):
            total[reached] += x[pixels]
        total /= _divisors(call, windows, tile[2:], total.dtype)
        out[tile] = total
    return out


@KERNELS.rule("LpPool")
def _lp_pool(call: Call) -> Array:
    x, windows, out = _prepare(call)
    power = call.attr("p", 2)
    for tile in tiles(call, out.shape):
        total = call.stand_in(out[tile])
        total[...], terms = 0, call.spare(total)
        for reached, pixels in _taps(windows, tile):
            term = call.xp.abs(x[pixels], out=terms[reached])
            term **= power
            total[reached] += term
        total **= 1 / power
        out[tile] = total
    return out


def _prepare(call: Call) -> tuple[Array, Windows, Array]:
    x = call.operand(0)
    windows = sliding(call, x.shape[2:], call.attr("kernel_shape"))
    if call.attr("auto_pad", "").startswith("SAME") and _pads_otherwise(windows):
        raise Unsupported
    return x, windows, call.out(0, (*x.shape[:2], *windows.counts), x.dtype)


def _pads_otherwise(windows: Windows) -> bool:
    """onnxruntime pads as if there were no dilation, and crops where strides skip pixels."""
    axes = zip(windows.image, windows.kernel, windows.strides, windows.counts, strict=True)
    skipped = max(length - (count - 1) * stride - kernel for length, kernel, stride, count in axes)
    return max(windows.dilations) > 1 or skipped > 1


def _taps(windows: Windows, tile: Tile) -> Iterator[tuple[Any, Tile]]:
    return (((..., *tap.windows), (*tile[:2], *tap.pixels)) for tap in windows.taps(tile[2:]))


def _divisors(call: Call, windows: Windows, tile: Tile, dtype: Any) -> Array:
    """How many places of each window count. Those past the padding never do."""
    padded = call.attr("count_include_pad", 0)
    divisors = call.scratch(extents(tile), dtype)
    divisors[...] = 1
    for axis, cut in enumerate(tile):
        starts = np.arange(cut.start, cut.stop) * windows.strides[axis] - windows.before[axis]
        low = -windows.before[axis] if padded else 0
        high = windows.image[axis] + (windows.after[axis] if padded else 0)
        first, last = (-((starts - edge) // windows.dilations[axis]) for edge in (low, high))
        inside = last.clip(0, windows.kernel[axis]) - first.clip(0, windows.kernel[axis])
        divisors *= call.xp.asarray(inside, dtype).reshape(-1, *(1,) * (len(tile) - axis - 1))
    return divisors


def _flat_indices(call: Call, shape: tuple[int, ...], pixels: Tile) -> Array:
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if call.attr("storage_order"):
        steps[2:] = [math.prod(shape[2:axis]) for axis in range(2, len(shape))]
    along = (call.xp.arange(cut.start, cut.stop, cut.step or 1) for cut in pixels)
    return sum(at * step for at, step in zip(call.xp.ix_(*along), steps, strict=True))
