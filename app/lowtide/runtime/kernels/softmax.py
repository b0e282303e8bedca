"""Softmax, LogSoftmax, Hardmax and the classification losses, whose classes are on axis 1."""

import math

import numpy as np

from lowtide.runtime.kernels.call import KERNELS, Array, Call, widened, working_type
from lowtide.runtime.kernels.cpu.rows import softmax_rows
from lowtide.runtime.kernels.tiles import extents, is_tuned, tiles

_REDUCTIONS = ("mean", "none", "sum")


def _softmax(call: Call, x: Array, out: Array) -> None:
    call.xp.subtract(x, call.statistic("max", x, [1]), out=out)
    call.xp.exp(out, out=out)
    out /= call.statistic("sum", out, [1])


def _log_softmax(call: Call, x: Array, out: Array) -> None:
    """The largest term, which is one, stays out of the sum so as not to swamp the others."""
    xp = call.xp
    xp.subtract(x, call.statistic("max", x, [1]), out=out)
    powers, is_largest = xp.exp(out, out=call.spare(out)), xp.equal(out, 0, out=call.spare(out))
    powers -= is_largest
    others = call.statistic("sum", is_largest, [1])
    others -= 1
    others += call.statistic("sum", powers, [1])
    out -= xp.log1p(others, out=others)


def _hardmax(call: Call, x: Array, out: Array) -> None:
    first = x.argmax(axis=1, out=call.scratch(x.shape[::2], np.intp))
    call.xp.equal(call.xp.arange(x.shape[1])[:, None], first[:, None], out=out)


_ALONG_MIDDLE_AXIS = {"Hardmax": _hardmax, "LogSoftmax": _log_softmax, "Softmax": _softmax}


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
        result = call.stand_in(target[tile])
        _ALONG_MIDDLE_AXIS[call.node.op_type](call, call.staged(source[tile]), result)
        target[tile] = result
    return out


@KERNELS.rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(call: Call) -> list[Array]:
    scores, labels = call.operand(0), call.operand(1)
    reduction = call.attr("reduction", "mean")
    _require_fit(scores, labels, call.optional(2), reduction)
    out = call.out(0, labels.shape if reduction == "none" else (), scores.dtype)
    kept = [call.out(1, scores.shape, scores.dtype)] if call.wants(1) else []
    shape = (*scores.shape[:2], math.prod(scores.shape[2:]))
    by_label = (shape[0], 1, shape[2])
    scores, labels = scores.reshape(shape), labels.reshape(by_label)
    total, total_weight = call.xp.zeros(2)
    for tile in tiles(call, shape, whole=[1]):
        logs = scores[tile]
        if call.node.op_type == "SoftmaxCrossEntropyLoss":
            logs = call.xp.empty(extents(tile), working_type(scores.dtype))
            _log_softmax(call, widened(scores[tile]), logs)
        for whole in kept:
            whole.reshape(shape)[tile] = logs
        losses, weights = _weighted(call, logs, labels[tile])
        if reduction == "none":
            out.reshape(by_label)[tile] = losses
        total += losses.sum(dtype=np.float64)
        total_weight += weights.sum(dtype=np.float64)
    if reduction != "none":
        out[...] = total / total_weight if reduction == "mean" else total
    return [out, *kept]


def _weighted(call: Call, logs: Array, labels: Array) -> tuple[Array, Array]:
    """Each label's loss and weight. Both are zero for an ignored label, whatever its scores."""
    xp, ignored, class_weights = call.xp, call.attr("ignore_index"), call.optional(2)
    counts = xp.ones(labels.shape, bool) if ignored is None else labels != ignored
    classes = xp.where(counts, labels, 0)
    if (strays := classes[(classes < 0) | (classes >= logs.shape[1])]).size:
        raise ValueError(f"label {strays[0]} is not one of its {logs.shape[1]} classes")
    weights = counts if class_weights is None else widened(class_weights[classes]) * counts
    picked = widened(xp.take_along_axis(logs, classes, 1))
    return xp.where(counts, -picked * weights, 0), weights


def _require_fit(scores: Array, labels: Array, weights: Array | None, reduction: str) -> None:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"its reduction is {reduction}, not one of {', '.join(_REDUCTIONS)}")
    if scores.ndim < 2 or labels.shape != (len(scores), *scores.shape[2:]):
        raise ValueError(f"labels {labels.shape} don't fit scores {scores.shape}")
    if weights is not None and weights.shape != scores.shape[1:2]:
        raise ValueError(f"weights {weights.shape} don't fit scores {scores.shape}")
