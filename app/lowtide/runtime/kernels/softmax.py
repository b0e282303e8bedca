"""Softmax, LogSoftmax and Hardmax."""

import math

from lowtide.runtime.kernels.call import Array, Call, KernelTable
from lowtide.runtime.kernels.cpu.rows import softmax_rows
from lowtide.runtime.kernels.reductions import normalized
from lowtide.runtime.kernels.tiles import is_tuned, tiles, widened

KERNELS = KernelTable()


def _softmax(call: Call, x: Array, out: Array) -> None:
    powers = call.xp.exp(x - x.max(axis=1, keepdims=True))
    out[...] = powers / powers.sum(axis=1, keepdims=True)


def log_softmax(call: Call, x: Array, out: Array) -> None:
    """The largest term, which is one, stays out of the sum so as not to swamp the others."""
    shifted = x - x.max(axis=1, keepdims=True)
    powers = call.xp.exp(shifted)
    powers -= shifted == 0
    ties = (shifted == 0).sum(axis=1, keepdims=True, dtype=x.dtype) - 1
    out[...] = shifted - call.xp.log1p(powers.sum(axis=1, keepdims=True) + ties)


def _hardmax(call: Call, x: Array, out: Array) -> None:
    out[...] = call.xp.arange(x.shape[1])[:, None] == x.argmax(axis=1)[:, None]


_ALONG_MIDDLE_AXIS = {"Hardmax": _hardmax, "LogSoftmax": log_softmax, "Softmax": _softmax}


@KERNELS.kernel(*_ALONG_MIDDLE_AXIS)
def _family(call: Call) -> Array:
    """Before opset 13, every axis from `axis` on counts as one."""
    x = call.operand(0)
    out = call.out(0, x.shape, x.dtype)
    if x.size == 0:
        return out
    flattens = call.opset < 13
    axis = normalized(call.attr("axis", 1 if flattens else -1), x.ndim)
    shape = (math.prod(x.shape[:axis]), -1, 1 if flattens else math.prod(x.shape[axis + 1 :]))
    source, target = x.reshape(shape), out.reshape(shape)
    if call.node.op_type == "Softmax" and shape[2] == 1 and is_tuned(source):
        softmax_rows(source.reshape(shape[:2]), target.reshape(shape[:2]))
        return out
    for tile in tiles(call, source.shape, whole=[1]):
        _ALONG_MIDDLE_AXIS[call.node.op_type](call, widened(source[tile]), target[tile])
    return out
