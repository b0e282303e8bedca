"""Softmax, LogSoftmax and Hardmax."""

import math

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable
from lowtide.runtime.kernels.cpu.rows import softmax_rows
from lowtide.runtime.kernels.tiles import tiles
from lowtide.runtime.kernels.working import is_tuned, spare, staged, stand_in, statistic

KERNELS = KernelTable()


def _softmax(call: Call, x: Array, out: Array) -> None:
    call.xp.subtract(x, statistic(call, "max", x, [1]), out=out)
    call.xp.exp(out, out=out)
    out /= statistic(call, "sum", out, [1])


def log_softmax(call: Call, x: Array, out: Array) -> None:
    """The largest term, which is one, stays out of the sum so as not to swamp the others."""
    xp = call.xp
    xp.subtract(x, statistic(call, "max", x, [1]), out=out)
    powers, is_largest = xp.exp(out, out=spare(call, out)), xp.equal(out, 0, out=spare(call, out))
    powers -= is_largest
    others = statistic(call, "sum", is_largest, [1])
    others -= 1
    others += statistic(call, "sum", powers, [1])
    out -= xp.log1p(others, out=others)


def _hardmax(call: Call, x: Array, out: Array) -> None:
    first = x.argmax(axis=1, out=call.scratch(x.shape[::2], np.intp))
    call.xp.equal(call.xp.arange(x.shape[1])[:, None], first[:, None], out=out)


_ALONG_MIDDLE_AXIS = {"Hardmax": _hardmax, "LogSoftmax": log_softmax, "Softmax": _softmax}


@KERNELS.rule(*_ALONG_MIDDLE_AXIS)
def _family(call: Call) -> Array:
    """Before opset 13, every axis from `axis` on counts as one."""
    x = call.operand(0)
    out = call.out(0, x.shape, x.dtype)
    if x.size == 0:
        return out
    flattens = call.opset < 13
    axis = call.axis(1 if flattens else -1)
    shape = (math.prod(x.shape[:axis]), -1, 1 if flattens else math.prod(x.shape[axis + 1 :]))
    source, target = x.reshape(shape), out.reshape(shape)
    if call.node.op_type == "Softmax" and shape[2] == 1 and is_tuned(source):
        softmax_rows(source.reshape(shape[:2]), target.reshape(shape[:2]))
        return out
    for tile in tiles(call, source.shape, whole=[1]):
        result = stand_in(call, target[tile])
        _ALONG_MIDDLE_AXIS[call.node.op_type](call, staged(call, source[tile]), result)
        target[tile] = result
    return out
