"""Kernels that move elements and compute nothing. A view that is returned is copied once."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from lowtide.graph.onnx.folding import sliced
from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported
from lowtide.runtime.kernels.tiles import along

_Widths = list[tuple[int, int]]
"""What each axis gains before and after. A negative width crops."""


@KERNELS.rule("Identity")
def _identity(call: Call) -> Sequence[Array]:
    return (call.inputs[0],)


@KERNELS.rule("Reshape")
def _reshape(call: Call) -> Array:
    x, shape = call.operand(0), call.integers(1, "shape") or []
    if 0 in shape and not call.attr("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@KERNELS.rule("Flatten")
def _flatten(call: Call) -> Array:
    x, axis = call.operand(0), call.attr("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@KERNELS.rule("Squeeze")
def _squeeze(call: Call) -> Array:
    axes = call.integers(1, "axes")
    return call.operand(0).squeeze(tuple(axes) if axes else None)


@KERNELS.rule("Unsqueeze")
def _unsqueeze(call: Call) -> Array:
    return call.xp.expand_dims(call.operand(0), tuple(call.integers(1, "axes") or ()))


@KERNELS.rule("Transpose")
def _transpose(call: Call) -> Array:
    return call.operand(0).transpose(call.attr("perm"))


@KERNELS.rule("Concat")
def _concat(call: Call) -> Array:
    if call.operand(0).dtype.kind == "U":
        raise Unsupported
    return concatenated(call, [x for x in call.inputs if x is not None], call.axis(1))


def concatenated(call: Call, parts: Sequence[Array], axis: int, output: int = 0) -> Array:
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    return call.xp.concatenate(parts, axis, out=call.out(output, tuple(shape), parts[0].dtype))


@KERNELS.rule("Split")
def _split(call: Call) -> Sequence[Array]:
    x, axis, count = call.operand(0), call.axis(0), len(call.node.outputs)
    sizes = call.integers(1, "split")
    if sizes and sum(sizes) != x.shape[axis]:
        raise ValueError(f"parts of {sizes} don't add up to {x.shape[axis]}")
    return parts_of(x, axis, sizes or [-(-x.shape[axis] // count)] * count)


def parts_of(x: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    return [x[along(axis, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


@KERNELS.rule("Slice")
def _slice(call: Call) -> Array:
    starts, ends = call.integers(1, "starts") or [], call.integers(2, "ends") or []
    axes, steps = call.integers(3, "axes") or None, call.integers(4) or None
    return sliced(call.operand(0), starts, ends, axes, steps)


@KERNELS.rule("Expand")
def _expand(call: Call) -> Array:
    x = call.operand(0)
    return call.xp.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(call.integers(1) or ())))


@KERNELS.rule("Tile")
def _tile(call: Call) -> Array:
    x = call.operand(0)
    pairs = list(zip(call.integers(1) or (), x.shape, strict=True))
    out = call.out(0, tuple(map(math.prod, pairs)), x.dtype)
    spread = x.reshape([each for size in x.shape for each in (1, size)])
    out.reshape([each for pair in pairs for each in pair])[...] = spread
    return out


@KERNELS.rule("Trilu")
def _trilu(call: Call) -> Array:
    x, xp, [diagonal] = call.operand(0), call.xp, call.integers(1) or [0]
    columns, border = xp.arange(x.shape[-1]), xp.arange(x.shape[-2])[:, None] + diagonal
    out = call.out(0, x.shape, x.dtype)
    out[...] = 0
    xp.copyto(out, x, where=columns >= border if call.attr("upper", 1) else columns <= border)
    return out


@KERNELS.rule("DepthToSpace")
def _depth_to_space(call: Call) -> Array:
    x, block = call.operand(0), call.attr("blocksize")
    batch, channels, height, width = x.shape
    depth = channels // block**2
    if call.attr("mode", "DCR") == "DCR":
        blocks = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return _merged(call, blocks, (batch, depth, height * block, width * block))


@KERNELS.rule("SpaceToDepth")
def _space_to_depth(call: Call) -> Array:
    x, block = call.operand(0), call.attr("blocksize")
    batch, channels, height, width = x.shape[0], x.shape[1], *(n // block for n in x.shape[2:])
    order = (0, 3, 5, 1, 2, 4) if call.attr("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(batch, channels, height, block, width, block).transpose(order)
    return _merged(call, blocks, (batch, channels * block**2, height, width))


def _merged(call: Call, view: Array, shape: tuple[int, ...]) -> Array:
    """Reshaping the view itself would make a copy outside the arena."""
    out = call.out(0, shape, view.dtype)
    out.reshape(view.shape)[...] = view
    return out


@KERNELS.rule("Pad")
def _pad(call: Call) -> Array:
    widths = _widths(call)
    x = _cropped(call.operand(0), widths)
    middles, shape = [], []
    for (before, after), length in zip(widths, x.shape, strict=True):
        start = max(before, 0)
        middles.append(slice(start, start + length))
        shape.append(start + length + max(after, 0))
    out = call.out(0, tuple(shape), x.dtype)
    out[(*middles, ...)] = x
    for axis, middle in enumerate(middles):
        _fill_margins(call, out, axis, middle)
    return out


def _widths(call: Call) -> _Widths:
    rank = call.operand(0).ndim
    pads = call.integers(1, "pads") or call.integers(1, "paddings") or []
    axes = call.integers(3) or range(rank)
    widths = [(0, 0)] * rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = before, after
    return widths


def _cropped(x: Array, widths: _Widths) -> Array:
    kept = [
        slice(max(-before, 0), length - max(-after, 0))
        for (before, after), length in zip(widths, x.shape, strict=True)
    ]
    if any(cut.start > cut.stop for cut in kept):
        raise Unsupported
    return x[(*kept, ...)]


def _fill_margins(call: Call, out: Array, axis: int, middle: slice) -> None:
    margins = slice(middle.start), slice(middle.stop, None)
    if (mode := call.attr("mode", "constant")) == "constant":
        given = call.optional(2)
        fill = call.attr("value", 0) if given is None or not given.size else given.reshape(())
        for margin in margins:
            out[along(axis, margin)] = fill
        return
    # Padding the positions themselves tells which of them each one in a margin repeats.
    gained = middle.start, out.shape[axis] - middle.stop
    sources = np.pad(np.arange(middle.start, middle.stop), gained, mode)
    for margin in margins:
        out[along(axis, margin)] = out.take(call.xp.asarray(sources[margin]), axis)
