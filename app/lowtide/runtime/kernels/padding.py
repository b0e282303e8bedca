"""Pad: the input is cropped, copied to the middle of the output, and given margins."""

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable, Unsupported
from lowtide.runtime.kernels.tiles import along

KERNELS = KernelTable()

_Widths = list[tuple[int, int]]
"""What each axis gains before and after. A negative width crops."""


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
