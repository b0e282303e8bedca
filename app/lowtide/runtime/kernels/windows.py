"""The geometry of windows that slide over the spatial axes of convolutions and pools."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lowtide.runtime.kernels.call import Call
from lowtide.runtime.kernels.tiles import Tile


@dataclass(frozen=True)
class Tap:
    """One place in the kernel, for the windows that have it inside the image."""

    index: tuple[int, ...]
    windows: Tile
    """Counted from the start of the tile."""
    pixels: Tile


@dataclass(frozen=True)
class Windows:
    image: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    counts: tuple[int, ...]

    def origin(self, tile: Tile) -> tuple[int, ...]:
        """Where in the image the first of these windows starts."""
        cuts = zip(tile, self.strides, self.before, strict=True)
        return tuple([cut.start * stride - pad for cut, stride, pad in cuts])

    def taps(self, tile: Tile) -> Iterator[Tap]:
        for along in itertools.product(*(self._along(*cut) for cut in enumerate(tile))):
            yield Tap(*zip(*along, strict=True))

    def _along(self, axis: int, cut: slice) -> Iterator[tuple[int, slice, slice]]:
        stride = self.strides[axis]
        for index in range(self.kernel[axis]):
            start = cut.start * stride + index * self.dilations[axis] - self.before[axis]
            first = max(0, -(start // stride))
            last = min(cut.stop - cut.start, -((start - self.image[axis]) // stride))
            if first < last:
                pixels = slice(start + first * stride, start + (last - 1) * stride + 1, stride)
                yield index, slice(first, last), pixels


def sliding(call: Call, image: Sequence[int], kernel: Sequence[int]) -> Windows:
    """The windows of a convolution or a pool: one for each position of its output."""
    strides, dilations, pads = _spacing(call, len(image))
    mode = call.attr("auto_pad", "NOTSET")
    axes = []
    for axis, (length, stride) in enumerate(zip(image, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[axis + len(image)]
        if mode.startswith("SAME"):
            count = -(-length // stride)
            before, after = _halves(max(0, (count - 1) * stride + span - length), mode)
        elif call.attr("ceil_mode"):
            count = -((span - length - before - after) // stride) + 1
            if (count - 1) * stride >= length + before:  # The last would start in the padding.
                count -= 1
        else:
            count = (length + before + after - span) // stride + 1
        axes.append((before, after, max(0, count)))
    return Windows(tuple(image), tuple(kernel), strides, dilations, *zip(*axes, strict=True))


def spreading(call: Call, counts: Sequence[int], kernel: Sequence[int]) -> Windows:
    """The windows of a transposed convolution: one for each position of its input."""
    rank = len(counts)
    strides, dilations, pads = _spacing(call, rank)
    mode, asked = call.attr("auto_pad", "NOTSET"), call.attr("output_shape")
    extra = call.attr("output_padding") or (0,) * rank
    axes = []
    for axis, (count, stride) in enumerate(zip(counts, strides, strict=True)):
        full = (count - 1) * stride + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        before, after = pads[axis], pads[axis + rank]
        length = full - before - after
        if asked or mode.startswith("SAME"):
            length = asked[axis - rank] if asked else min(full, count * stride)
            before, after = _halves(max(0, full - length), mode)
        axes.append((length, before, after))
    image, befores, afters = zip(*axes, strict=True)
    return Windows(image, tuple(kernel), strides, dilations, befores, afters, tuple(counts))


def _spacing(call: Call, rank: int) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """Strides, dilations and pads."""
    pads = call.attr("pads") if call.attr("auto_pad") != "VALID" else None
    ones = (1,) * rank
    strides, dilations = call.attr("strides") or ones, call.attr("dilations") or ones
    if {len(strides), len(dilations)} != {rank} or min(*strides, *dilations) < 1:
        raise ValueError(f"it needs {rank} positive strides, and as many dilations")
    return strides, dilations, pads or (0,) * 2 * rank


def _halves(total: int, mode: str) -> tuple[int, int]:
    small = total // 2
    return (small, total - small) if mode == "SAME_UPPER" else (total - small, small)
