"""Loops along dense rows.

A vector loop first checks that its arrays don't overlap, and goes element by element if they do.
So an elementwise loop that is asked to work in place is given one array twice.
"""

import math
from typing import Any

import numpy as np

from lowtide.runtime.kernels.call import Array
from lowtide.runtime.kernels.cpu.vectors import decay, erf, f32, vectorized
from lowtide.solvers.jit import compiled

_SUM_RUN = 1024
"""Sums are float32 over runs this long, and float64 between them."""


@compiled
def erf_of(x: Array, out: Array) -> None:
    if x.ctypes.data == out.ctypes.data:
        erf_each(out, out)
    else:
        erf_each(x, out)


@compiled
def gelu_of(x: Array, out: Array) -> None:
    if x.ctypes.data == out.ctypes.data:
        gelu_each(out, out)
    else:
        gelu_each(x, out)


@compiled
def clip_of(x: Array, out: Array, low: float, high: float) -> None:
    if x.ctypes.data == out.ctypes.data:
        _clip_each(out, out, f32(low), f32(high))
    else:
        _clip_each(x, out, f32(low), f32(high))


@compiled
def add_to_rows(rows: Array, shifts: Array, start: int, stop: int) -> None:
    for row in range(len(rows)):
        _add(rows[row][start:stop], shifts[row])


@compiled
def erf_of_doubles(x: Array) -> None:
    for i in range(x.size):
        x[i] = math.erf(x[i])


@compiled
def softmax_rows(x: Array, out: Array) -> None:
    bits = x.view(np.int32)
    for row in range(x.shape[0]):
        _softmax(x[row], _largest(bits[row]), out[row])


@compiled
def normalize_rows(
    x: Array, scale: Array, bias: Array, epsilon: float, centred: bool, out: Array
) -> None:
    """The rows of `scale` and `bias` repeat. Each entry serves an equal run of a row of `x`."""
    for row in range(x.shape[0]):
        mean = f32(_moment(x[row], f32(0), False) if centred else 0.0)
        inverse = f32(1 / np.sqrt(_moment(x[row], mean, True) + epsilon))
        turn = row % scale.shape[0]
        _standardize(x[row], mean, inverse, scale[turn], bias[turn], out[row])


@vectorized
def erf_each(x: Array, out: Array) -> None:
    for i in range(x.size):
        out[i] = erf(x[i])


@vectorized
def gelu_each(x: Array, out: Array) -> None:
    for i in range(x.size):
        out[i] = f32(0.5) * x[i] * (f32(1) + erf(x[i] * f32(0.7071067811865476)))


@vectorized
def _clip_each(x: Array, out: Array, low: Any, high: Any) -> None:
    for i in range(x.size):
        raised = max(x[i], low)
        out[i] = min(raised, high)


@vectorized
def _add(x: Array, shift: Any) -> None:
    for i in range(x.size):
        x[i] += shift


@vectorized
def _ordered(bits: Any) -> Any:
    """Between a float's bits and an integer that sorts as the float does. Its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@vectorized
def _largest(bits: Array) -> Any:
    """On integers, because a maximum of floats is only vectorized if NaN is ruled out."""
    best = np.int32(-(2**31))
    for i in range(bits.size):
        best = max(best, _ordered(bits[i]))
    return np.int32(_ordered(best)).view(np.float32)


@vectorized
def _softmax(x: Array, largest: Any, out: Array) -> None:
    for i in range(x.size):
        out[i] = decay(x[i] - largest)
    inverse = f32(1 / (_moment(out, f32(0), False) * x.size))
    for i in range(x.size):
        out[i] *= inverse


@vectorized
def _moment(x: Array, centre: Any, squared: bool) -> Any:
    total = 0.0
    for start in range(0, x.size, _SUM_RUN):
        run, subtotal = x[start : start + _SUM_RUN], f32(0)
        for i in range(run.size):
            distance = run[i] - centre
            subtotal += distance * distance if squared else distance
        total += float(subtotal)
    return total / x.size


@vectorized
def _standardize(x: Array, mean: Any, inverse: Any, scale: Array, bias: Array, out: Array) -> None:
    run = x.size // scale.size
    if run == 1:
        for i in range(x.size):
            out[i] = (x[i] - mean) * inverse * scale[i] + bias[i]
        return
    for entry in range(scale.size):
        source, target = x[entry * run :], out[entry * run :]
        factor, shift = inverse * scale[entry], bias[entry]
        for i in range(run):
            target[i] = (source[i] - mean) * factor + shift
