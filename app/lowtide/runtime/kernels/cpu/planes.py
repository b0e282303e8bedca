"""Loops over windows of images. Pairs are (vertical, horizontal).

`origin` is where the first window starts in the image: negative if that is in the padding.
"""

from typing import TypeAlias

import numpy as np

from lowtide.runtime.kernels.call import Array
from lowtide.runtime.kernels.cpu.vectors import vectorized
from lowtide.solvers.jit import compiled

Pair: TypeAlias = tuple[int, ...]


@compiled
def unfold(x: Array, origin: Pair, strides: Pair, dilations: Pair, columns: Array) -> None:
    """Fill `columns`, of shape (channels, *kernel, *positions)."""
    for channel in range(x.shape[0]):
        for i in range(columns.shape[1]):
            for j in range(columns.shape[2]):
                top, left = origin[0] + i * dilations[0], origin[1] + j * dilations[1]
                _sample(x[channel], top, left, strides, columns[channel, i, j])


@compiled
def depthwise(
    x: Array,
    weights: Array,
    bias: Array,
    origin: Pair,
    strides: Pair,
    dilations: Pair,
    box: Pair,
    phases: Array,
    sums: Array,
    out: Array,
) -> None:
    """Compute the (top, bottom, left, right) `box` of each output channel from one input channel.

    The padded image is split into one plane for each phase of the stride. Every tap is then a
    multiply-add along a whole plane, which fills vectors however narrow the image is.
    """
    height, width = phases.shape[2:]
    flat = phases.reshape(phases.size)
    starts = np.empty(weights.shape[1:], np.int64)
    for i in range(weights.shape[1]):
        for j in range(weights.shape[2]):
            down, row_phase = divmod(i * dilations[0], strides[0])
            across, column_phase = divmod(j * dilations[1], strides[1])
            phase = row_phase * strides[1] + column_phase
            starts[i, j] = (phase * height + down) * width + across
    multiplier = out.shape[0] // x.shape[0]
    for channel in range(out.shape[0]):
        for i in range(strides[0]):
            for j in range(strides[1]):
                image = x[channel // multiplier]
                _sample(image, origin[0] + i, origin[1] + j, strides, phases[i, j])
        _add_taps(flat, starts, weights[channel], bias[channel], sums)
        _store(sums, width, box, out[channel])


@vectorized
def _sample(image: Array, top: int, left: int, strides: Pair, target: Array) -> None:
    """target[i, j] = image[top + i * stride, left + j * stride], or zero outside the image."""
    step, width = strides[1], target.shape[1]
    first = min(width, max(0, -(left // step)))
    last = max(first, min(width, -((left - image.shape[1]) // step)))
    if first > 0 or last < width or top < 0 or top + (len(target) - 1) * strides[0] >= len(image):
        for i in range(target.shape[0]):
            for j in range(width):
                target[i, j] = 0
    for i in range(target.shape[0]):
        row = top + i * strides[0]
        if 0 <= row < image.shape[0]:
            _gather(image[row][left + first * step :], step, target[i][first:last])


@vectorized
def _gather(source: Array, step: int, target: Array) -> None:
    """The usual steps have their own loops, so that they are vectorized."""
    if step == 1:
        for j in range(target.size):
            target[j] = source[j]
    elif step == 2:
        for j in range(target.size):
            target[j] = source[np.uint64(2 * j)]
    else:
        for j in range(target.size):
            target[j] = source[j * step]


@vectorized
def _add_taps(flat: Array, starts: Array, weights: Array, bias: float, sums: Array) -> None:
    """Three taps at a time where there are three, to load and store the sums less often."""
    for at in range(sums.size):
        sums[at] = bias
    threes = weights.shape[1] // 3 * 3
    for i in range(weights.shape[0]):
        for j in range(0, threes, 3):
            a, b, c = flat[starts[i, j] :], flat[starts[i, j + 1] :], flat[starts[i, j + 2] :]
            u, v, w = weights[i, j], weights[i, j + 1], weights[i, j + 2]
            for at in range(sums.size):
                sums[at] += u * a[at] + v * b[at] + w * c[at]
        for j in range(threes, weights.shape[1]):
            a, u = flat[starts[i, j] :], weights[i, j]
            for at in range(sums.size):
                sums[at] += u * a[at]


@vectorized
def _store(sums: Array, width: int, box: Pair, image: Array) -> None:
    for row in range(box[1] - box[0]):
        _gather(sums[row * width :], 1, image[box[0] + row][box[2] : box[3]])
