"""Convolutions as matrix products, a strip of the image at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, widened
from lowtide.runtime.kernels.cpu import planes
from lowtide.runtime.kernels.cpu.rows import add_to_rows
from lowtide.runtime.kernels.tiles import BLOCK_ELEMENTS, Tile, extents, is_tuned, tiles
from lowtide.runtime.kernels.windows import Windows, sliding, spreading

_STRIP_POSITIONS = 512
"""BLAS packs the weights again for each strip, so a strip is at least this wide, if it fits."""
_PLANE_POSITIONS = 1 << 12
_RUN_TERMS = 64
"""BLAS adds hundreds of terms one after another, and a deep network amplifies the rounding."""


@KERNELS.rule("Conv")
def _conv(call: Call) -> Array:
    x, weights, bias = call.operand(0), call.operand(1), call.optional(2)
    _require_fit(x, weights, bias, call.attr("group", 1))
    windows = sliding(call, x.shape[2:], weights.shape[2:])
    out = call.out(0, (len(x), len(weights), *windows.counts), x.dtype)
    if weights.shape[1] == 1 and x.shape[1] > 1 and x.ndim <= 4 and is_tuned(x, weights):
        _depthwise(call, windows, x, weights, bias, out)
        return out
    filters = _grouped(call, widened(weights))
    for image, tile, columns in unfolded(call, windows, x, filters.dtype, len(weights)):
        target = out[image, :, *tile].reshape(*filters.shape[:2], -1)
        is_direct = target.dtype == filters.dtype and call.xp is np
        product = _product_in_runs(call, filters, columns, target if is_direct else None)
        if bias is not None and is_tuned(out, bias):
            start = int(np.ravel_multi_index([cut.start for cut in tile], windows.counts))
            add_to_rows(out[image].reshape(len(bias), -1), bias, start, start + target.shape[2])
        elif bias is not None:
            product += bias.reshape(len(filters), -1, 1)
        if not is_direct:
            target[...] = product
    return out


def _product_in_runs(call: Call, filters: Array, columns: Array, out: Array | None) -> Array:
    """Short runs of terms are summed apart, in dense arrays, which numpy adds fastest."""
    runs = [run for (run,) in tiles(call, filters.shape[2:], elements=_RUN_TERMS)]
    total = call.scratch((*filters.shape[:2], columns.shape[2]), filters.dtype)
    out = total if out is None else out
    if len(runs) < 2:
        return call.xp.matmul(filters, columns, out=out)
    first, *middle, last = runs
    call.xp.matmul(filters[..., first], columns[:, first], out=total)
    term = call.spare(total)
    for run in middle:
        total += call.xp.matmul(filters[..., run], columns[:, run], out=term)
    call.xp.matmul(filters[..., last], columns[:, last], out=term)
    return call.xp.add(total, term, out=out)


def _require_fit(x: Array, weights: Array, bias: Array | None, groups: int) -> None:
    """The compiled loops check no index."""
    fits = x.ndim == weights.ndim and x.shape[1] == groups * weights.shape[1]
    if not fits or len(weights) % groups or 0 in weights.shape[2:]:
        raise ValueError(f"weights {weights.shape} with group {groups} don't fit input {x.shape}")
    if bias is not None and bias.shape != weights.shape[:1]:
        raise ValueError(f"bias {bias.shape} doesn't fit weights {weights.shape}")


def unfolded(
    call: Call, windows: Windows, x: Array, dtype: Any, filter_count: int, padding: Any = 0
) -> Iterator[tuple[int, Tile, Array]]:
    """Each image's strips, as (groups, depth, positions), with room left for their products."""
    groups, depth = call.attr("group", 1), x.shape[1] * math.prod(windows.kernel)
    is_own_matrix = _is_pointwise(windows) and x.dtype == dtype
    rows = 0 if is_own_matrix else depth
    bytes_each = np.dtype(dtype).itemsize * (rows + 2 * filter_count)
    positions = _positions(max(rows, filter_count))
    for image in range(len(x)):
        for tile in tiles(call, windows.counts, elements=positions, bytes_each=bytes_each):
            if is_own_matrix:
                columns = x[image, :, *tile]
            else:
                columns = call.scratch((x.shape[1], *windows.kernel, *extents(tile)), dtype)
                _unfold(windows, x[image], tile, columns, padding)
            yield image, tile, columns.reshape(groups, depth // groups, -1)


@KERNELS.rule("ConvTranspose")
def _conv_transpose(call: Call) -> Array:
    x, weights, bias = call.operand(0), call.operand(1), call.optional(2)
    windows = spreading(call, x.shape[2:], weights.shape[2:])
    filters = _grouped(call, widened(weights)).swapaxes(1, 2)
    channels = len(filters) * weights.shape[1]
    out = call.out(0, (len(x), channels, *windows.image), x.dtype)
    out[...] = 0 if bias is None else bias.reshape(-1, *(1,) * len(windows.image))
    depth = channels * math.prod(windows.kernel)
    positions = _positions(max(x.shape[1], depth))
    bytes_each = filters.itemsize * (x.shape[1] + depth)
    for source, target in zip(x, out, strict=True):
        for tile in tiles(call, windows.counts, elements=positions, bytes_each=bytes_each):
            strip = call.staged(source[:, *tile]).reshape(len(filters), filters.shape[2], -1)
            columns = call.scratch((channels, *windows.kernel, *extents(tile)), filters.dtype)
            call.xp.matmul(filters, strip, out=columns.reshape(*filters.shape[:2], -1))
            for tap in windows.taps(tile):
                target[:, *tap.pixels] += columns[:, *tap.index, *tap.windows]
    return out


def _grouped(call: Call, weights: Array) -> Array:
    groups = call.attr("group", 1)
    return weights.reshape(groups, len(weights) // groups, -1)


def _positions(depth: int) -> int:
    return max(BLOCK_ELEMENTS // max(1, depth), _STRIP_POSITIONS)


def _is_pointwise(windows: Windows) -> bool:
    return {*windows.kernel, *windows.strides} == {1} and not any(windows.before + windows.after)


def _unfold(windows: Windows, image: Array, tile: Tile, columns: Array, padding: Any) -> None:
    if len(tile) <= 2 and is_tuned(image, columns):
        shape = (len(image), *_pair(windows.kernel, 1), *_pair(extents(tile), 1))
        planes.unfold(_as_planes(image), *_geometry(windows, tile), columns.reshape(shape))
        return
    columns[...] = padding
    for tap in windows.taps(tile):
        columns[:, *tap.index, *tap.windows] = image[:, *tap.pixels]


def _depthwise(
    call: Call, windows: Windows, x: Array, weights: Array, bias: Array | None, out: Array
) -> None:
    shifts = np.zeros(len(weights), np.float32) if bias is None else np.ascontiguousarray(bias)
    kernels = _as_planes(weights[:, 0])
    bytes_each = 2 * x.itemsize * (1 + math.prod(windows.strides))  # Half is left for the margins.
    for tile in tiles(call, windows.counts, elements=_PLANE_POSITIONS, bytes_each=bytes_each):
        rows, columns = _pair(tile, slice(0, 1))
        box = (rows.start, rows.stop, columns.start, columns.stop)
        geometry, work = _geometry(windows, tile), _depthwise_space(call, windows, tile)
        for source, target in zip(x, out, strict=True):
            planes.depthwise(
                _as_planes(source), kernels, shifts, *geometry, box, *work, _as_planes(target)
            )


def _depthwise_space(call: Call, windows: Windows, tile: Tile) -> tuple[Array, Array]:
    """The planes of the stride's phases, each with the margin that the taps reach, and the sums."""
    steps = zip(extents(tile), windows.kernel, windows.dilations, windows.strides, strict=True)
    height, width = _pair(tuple(n + (k - 1) * gap // stride for n, k, gap, stride in steps), 1)
    rows, columns = _pair(extents(tile), 1)
    phases = call.scratch((*_pair(windows.strides, 1), height, width), np.float32)
    return phases, call.scratch(((rows - 1) * width + columns,), np.float32)


def _geometry(windows: Windows, tile: Tile) -> tuple[planes.Pair, planes.Pair, planes.Pair]:
    return _pair(windows.origin(tile), 0), _pair(windows.strides, 1), _pair(windows.dilations, 1)


def _pair(values: tuple[Any, ...], vertical: Any) -> tuple[Any, ...]:
    """A signal is an image of one row."""
    return values if len(values) == 2 else (vertical, *values)


def _as_planes(image: Array) -> Array:
    return image.reshape(len(image), *_pair(image.shape[1:], 1))
