"""Resize, Upsample and GridSample: each output is a weighted sum of a few inputs, its taps.

Resize and Upsample work on one axis after another.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported, widened
from lowtide.runtime.kernels.tiles import TILE_ELEMENTS, Tile, tiles


@dataclass(frozen=True)
class _Axis:
    length: int
    resized: int
    scale: float


_Coordinates = Callable[[Array, _Axis], Array]


def _half_pixel(at: Array, axis: _Axis) -> Array:
    return (at + 0.5) / axis.scale - 0.5


def _symmetric(at: Array, axis: _Axis) -> Array:
    """Rounded step by step as onnxruntime does, which decides the nearest pixel in a tie."""
    scale, length = np.float32(axis.scale), np.float32(axis.length)
    offset = length / 2 * (1 - np.float32(axis.resized) / (scale * length))
    return (offset + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(at.dtype)


_COORDINATES: dict[str, _Coordinates] = {
    "align_corners": lambda at, axis: at * (axis.length - 1) / max(1, axis.resized - 1),
    "asymmetric": lambda at, axis: at / axis.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda at, axis: _half_pixel(at, axis) * (axis.resized > 1),
    "tf_half_pixel_for_nn": lambda at, axis: (at + 0.5) / axis.scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


@KERNELS.rule("Resize", "Upsample")
def _resize(call: Call) -> Array:
    x = call.operand(0)
    blends_integers = x.dtype.kind in "iu" and call.attr("mode", "nearest") != "nearest"
    if blends_integers or _transformation(call) not in _COORDINATES:
        raise Unsupported
    axes = _axes(call, x.shape)
    out = call.out(0, tuple(axis.resized for axis in axes), x.dtype)
    shrinking = math.prod(max(1, axis.length // max(1, axis.resized)) for axis in axes)
    for tile in tiles(call, out.shape, elements=max(1, 4 * TILE_ELEMENTS // shrinking)):
        out[tile] = _resized(call, x, axes, tile)
    return out


def _transformation(call: Call) -> str:
    default = "asymmetric" if call.opset < 11 else "half_pixel"
    return str(call.attr("coordinate_transformation_mode", default))


def _axes(call: Call, shape: tuple[int, ...]) -> list[_Axis]:
    scales, sizes = call.optional(1 if call.opset < 11 else 2), call.optional(3)
    chosen = call.attr("axes") or range(len(shape))
    lengths = [shape[axis] for axis in chosen]
    if sizes is not None and sizes.size:
        resized = sizes.tolist()
        factors = [new / max(1, old) for new, old in zip(resized, lengths, strict=True)]
        if (policy := call.attr("keep_aspect_ratio_policy", "stretch")) != "stretch":
            factors = [min(factors) if policy == "not_larger" else max(factors)] * len(lengths)
            resized = [int(factors[0] * length + 0.5) for length in lengths]
    else:
        factors = call.attr("scales") if scales is None else scales.tolist()
        resized = [int(np.float32(f * n)) for f, n in zip(factors, lengths, strict=True)]
    axes = [_Axis(length, length, 1.0) for length in shape]
    for axis, length, size, factor in zip(chosen, lengths, resized, factors, strict=True):
        axes[axis] = _Axis(length, size, factor)
    return axes


def _resized(call: Call, x: Array, axes: list[_Axis], tile: Tile) -> Array:
    xp = call.xp
    taps = {i: _taps(call, axis, tile[i]) for i, axis in enumerate(axes) if axis.scale != 1}
    reach = {i: slice(int(at.min()), int(at.max()) + 1) for i, (at, _) in taps.items()}
    piece = x[tuple(reach.get(i, cut) for i, cut in enumerate(tile))]
    for i, (indices, weights) in reversed(taps.items()):
        local = xp.asarray(indices - reach[i].start)
        if weights is None:
            piece = piece.take(local[0], i)
            continue
        piece = widened(piece)
        shares = xp.asarray(weights, piece.dtype).reshape(*local.shape, *(1,) * (x.ndim - i - 1))
        piece = sum(piece.take(at, i) * share for at, share in zip(local, shares, strict=True))
    return piece


def _taps(call: Call, axis: _Axis, cut: slice) -> tuple[Array, Array | None]:
    """Indices and weights, of shape (taps, positions). The nearest needs no weight."""
    mode, place = call.attr("mode", "nearest"), _COORDINATES[_transformation(call)]
    if mode == "nearest":
        # In float32 as onnxruntime does, so that both take the same side of a tie.
        at = place(np.arange(cut.start, cut.stop, dtype=np.float32), axis)
        old = "ceil" if axis.scale < 1 else "floor"
        rounding = call.attr("nearest_mode", old if call.opset < 11 else "round_prefer_floor")
        return _ROUNDINGS[rounding](at).clip(0, axis.length - 1).astype(np.int64)[None], None
    at = place(np.arange(cut.start, cut.stop, dtype=np.float64), axis)
    squeeze = min(1.0, axis.scale) if call.attr("antialias") else 1.0
    radius = math.ceil((2 if mode == "cubic" else 1) / squeeze)
    indices = np.floor(at).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
    distance = abs(indices - at) * squeeze
    weights = _cubic(call, distance) if mode == "cubic" else np.maximum(0, 1 - distance)
    if call.attr("exclude_outside"):
        weights *= (indices >= 0) & (indices < axis.length)
    return indices.clip(0, axis.length - 1), weights / weights.sum(axis=0)


def _cubic(call: Call, d: Array) -> Array:
    a = call.attr("cubic_coeff_a", -0.75)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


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
                _grid_taps(call, widened(points[*box, -1 - axis]), length)
                for axis, length in enumerate(image.shape[1:])
            ]
            target[channels, *box] = sum(
                image[channels, *(at for at, _ in corner)] * math.prod(w for _, w in corner)
                for corner in itertools.product(*along)
            )
    return out


def _grid_taps(call: Call, coordinates: Array, length: int) -> list[tuple[Array, Array]]:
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
