"""Normalisations. Each scales a tile by statistics of some axes, which the tile holds whole."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported, widened, working_type
from lowtide.runtime.kernels.cpu.rows import normalize_rows
from lowtide.runtime.kernels.tiles import is_tuned, part, tiles

_EPSILON = 1e-5


@KERNELS.rule("LayerNormalization", "RMSNormalization")
def _layer(call: Call) -> list[Array]:
    x, scale, bias = call.operand(0), call.operand(1), call.optional(2)
    axis = call.axis(-1)
    centred = call.node.op_type == "LayerNormalization"
    out = call.out(0, x.shape, scale.dtype)
    if bias is None:
        bias = call.spare(scale)
        bias[...] = 0
    kept = x.shape[:axis] + (1,) * (x.ndim - axis)
    statistics = [call.out(i, kept, np.float32) for i in range(1, len(call.node.outputs))]
    plain = scale.shape == bias.shape == x.shape[axis:] and x.size and not statistics
    if plain and is_tuned(x, scale, bias):
        source, scales, biases, target = (a.reshape(-1, scale.size) for a in (x, scale, bias, out))
        normalize_rows(source, scales, biases, call.attr("epsilon", _EPSILON), centred, target)
    else:
        _standardize(call, x, range(axis, x.ndim), scale, bias, out, statistics, centred)
    return [out, *statistics]


@KERNELS.rule("GroupNormalization", "InstanceNormalization")
def _group(call: Call) -> Array:
    """Before opset 21, GroupNormalization has one scale for each group."""
    operands: Sequence[Array] = call.inputs
    x, scale, bias = operands
    out = call.out(0, x.shape, x.dtype)
    if x.size == 0:
        return out
    groups = call.attr("num_groups", x.shape[1])
    if scale.size != bias.size or scale.size not in (groups, x.shape[1]) or x.shape[1] % groups:
        raise ValueError(f"scale {scale.shape} and bias {bias.shape} don't fit input {x.shape}")
    scale, bias = scale.reshape(groups, -1), bias.reshape(groups, -1)
    if is_tuned(x, scale, bias):
        source, target = (a.reshape(len(x) * groups, -1) for a in (x, out))
        normalize_rows(source, scale, bias, call.attr("epsilon", _EPSILON), True, target)
    else:
        source, target = (a.reshape(len(x), *scale.shape, -1) for a in (x, out))
        _standardize(call, source, (2, 3), scale[..., None], bias[..., None], target)
    return out


def _standardize(
    call: Call,
    x: Array,
    axes: Sequence[int],
    scale: Array,
    bias: Array,
    out: Array,
    statistics: Sequence[Array] = (),
    centred: bool = True,
) -> None:
    for tile in tiles(call, x.shape, whole=axes):
        work = call.stand_in(out[tile], working_type(x.dtype))
        mean, inverse = _moments(call, x[tile], axes, work, centred)
        inverse += call.attr("epsilon", _EPSILON)
        work *= call.xp.reciprocal(call.xp.sqrt(inverse, out=inverse), out=inverse)
        work *= part(scale, tile)
        work += part(bias, tile)
        out[tile] = work
        for target, moment in zip(statistics, (mean, inverse), strict=False):
            part(target, tile)[...] = moment


def _moments(
    call: Call, x: Array, axes: Sequence[int], work: Array, centred: bool = True
) -> tuple[Array, Array]:
    """The mean and the variance. `work` holds the squares meanwhile, and then x less its mean."""
    work[...] = x
    mean = call.statistic("mean", work, axes) if centred else 0
    work -= mean
    work *= work
    variance = call.statistic("mean", work, axes)
    call.xp.subtract(x, mean, out=work)
    return mean, variance


@KERNELS.rule("BatchNormalization")
def _batch(call: Call) -> list[Array]:
    operands: Sequence[Array] = call.inputs
    x, training = operands[0], call.attr("training_mode", 0)
    if x.ndim < 2 or operands[1].ndim != 1 or (call.wants(1) and not training):
        raise Unsupported
    scale, bias, mean, variance = map(widened, operands[1:])
    out = call.out(0, x.shape, x.dtype)
    source, target = (a.reshape(*x.shape[:2], math.prod(x.shape[2:])) for a in (x, out))
    running = []
    if training:
        momentum, seen = call.attr("momentum", 0.9), _channel_moments(call, source)
        for old, new in zip((mean, variance), seen, strict=True):
            running.append((old * momentum + new * (1 - momentum)).astype(operands[3].dtype))
        mean, variance = seen
    factor = (scale / call.xp.sqrt(variance + call.attr("epsilon", _EPSILON)))[:, None]
    shift = bias[:, None] - mean[:, None] * factor
    for tile in tiles(call, source.shape):
        work = call.xp.multiply(source[tile], part(factor, tile), out=call.stand_in(target[tile]))
        work += part(shift, tile)
        target[tile] = work
    return [out, *running][: len(call.node.outputs)]


def _channel_moments(call: Call, x: Array) -> tuple[Array, Array]:
    mean = x.mean(axis=(0, 2), dtype=np.float64)
    squares = call.xp.zeros_like(mean)
    for tile in tiles(call, x.shape):
        work = call.scratch(x[tile].shape, np.float64)
        call.xp.subtract(x[tile], mean[tile[1], None], out=work)
        work *= work
        squares[tile[1]] += work.sum(axis=(0, 2))
    dtype = working_type(x.dtype)
    return mean.astype(dtype), (squares / (x.shape[0] * x.shape[2])).astype(dtype)


@KERNELS.rule("MeanVarianceNormalization")
def _mean_variance(call: Call) -> Array:
    x = call.operand(0)
    axes = tuple(
        normalize_axis_index(axis, x.ndim) for axis in call.attr("axes", (0, 2, 3)) or range(x.ndim)
    )
    out = call.out(0, x.shape, x.dtype)
    for tile in tiles(call, x.shape, whole=axes):
        work = call.stand_in(out[tile])
        _, spread = _moments(call, x[tile], axes, work)
        call.xp.sqrt(spread, out=spread)
        spread += call.attr("epsilon", 1e-9)
        work /= spread
        out[tile] = work
    return out


@KERNELS.rule("LpNormalization")
def _lp(call: Call) -> Array:
    x = call.operand(0)
    axis, power = call.axis(-1), call.attr("p", 2)
    out = call.out(0, x.shape, x.dtype)
    for tile in tiles(call, x.shape, whole=[axis]):
        work = call.xp.abs(x[tile], out=call.stand_in(out[tile]))
        work **= power
        norm = call.statistic("sum", work, [axis])
        norm **= 1 / power
        norm += call.xp.equal(norm, 0, out=call.spare(norm))
        out[tile] = call.xp.divide(x[tile], norm, out=work)
    return out


@KERNELS.rule("LRN")
def _local_response(call: Call) -> Array:
    x = call.operand(0)
    size, out = call.attr("size"), call.out(0, x.shape, x.dtype)
    for tile in tiles(call, x.shape, whole=[1]):
        piece, total = call.staged(x[tile]), call.stand_in(out[tile])
        total[...] = squares = call.xp.square(piece, out=call.spare(piece))
        for distance in range(1, min(size // 2 + 1, x.shape[1])):
            total[:, :-distance] += squares[:, distance:]
            if distance <= (size - 1) // 2:
                total[:, distance:] += squares[:, :-distance]
        total *= call.attr("alpha", 1e-4) / size
        total += call.attr("bias", 1.0)
        total **= call.attr("beta", 0.75)
        out[tile] = call.xp.divide(piece, total, out=total)
    return out
