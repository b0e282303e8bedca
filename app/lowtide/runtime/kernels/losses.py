"""The losses of classification. Scores have their classes on axis 1."""

import math

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable
from lowtide.runtime.kernels.softmax import log_softmax
from lowtide.runtime.kernels.tiles import extents, tiles
from lowtide.runtime.kernels.working import widened, working_type

KERNELS = KernelTable()

_REDUCTIONS = ("mean", "none", "sum")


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
            log_softmax(call, widened(scores[tile]), logs)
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
