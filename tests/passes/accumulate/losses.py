"""Small models with a loss. Each takes the size that its inputs declare for the batch."""

import numpy as np

from tests.onnx_models import Sketch

BATCH, WIDTH, CLASSES = 6, 6, 4


def _start(batch):
    s = Sketch()
    hidden = s.Tanh(s.Gemm(s.input("x", batch, WIDTH), s.weight(WIDTH, WIDTH), s.weight(WIDTH)))
    return s, hidden, s.MatMul(hidden, s.weight(WIDTH, CLASSES))


def _labels(s, batch):
    return s.input("labels", batch, dtype=np.int64)


def _total(s, value):
    return s.ReduceSum(value, keepdims=0)


def _mean(s, value):
    return s.ReduceMean(value, keepdims=0)


def mean(batch):
    s, _, scores = _start(batch)
    return s.model(s.SoftmaxCrossEntropyLoss(scores, _labels(s, batch)), scores)


def summed(batch):
    s, _, scores = _start(batch)
    loss = s.NegativeLogLikelihoodLoss(s.LogSoftmax(scores), _labels(s, batch), reduction="sum")
    return s.model(loss, s.Transpose(scores), s.ArgMax(scores, axis=1), s.ReduceMax(scores))


def ignored_and_weighted(batch):
    s, _, scores = _start(batch)
    weights = np.arange(1, CLASSES + 1, dtype=np.float32)
    return s.model(s.SoftmaxCrossEntropyLoss(scores, _labels(s, batch), weights, ignore_index=0))


def _masked(batch):
    s, _, scores = _start(batch)
    mask = s.Cast(s.Greater(_labels(s, batch), 0), to=1)
    axes = [] if isinstance(batch, int) else [[1]]
    return s, s.Squeeze(s.ReduceSumSquare(scores, [1]), *axes), mask


def masked(batch):
    s, terms, mask = _masked(batch)
    return s.model(s.Div(_total(s, s.Mul(terms, mask)), s.Max(_total(s, mask), 1.0)))


def masked_term_by_term(batch):
    s, terms, mask = _masked(batch)
    return s.model(s.MatMul(terms, s.Div(mask, _total(s, mask))))


def decayed(batch):
    s, _, scores = _start(batch)
    decay = s.Mul(s.ReduceSumSquare("w0", keepdims=0), 0.1)
    return s.model(s.Add(_mean(s, s.Mul(scores, scores)), decay))


def root_mean_square(batch):
    s, _, scores = _start(batch)
    return s.model(s.Sqrt(_mean(s, s.Mul(scores, scores))))


def over_its_own_length(batch):
    s, _, scores = _start(batch)
    length = s.Cast(s.Gather(s.Shape(scores), 0), to=1)
    return s.model(s.Div(_total(s, s.Abs(scores)), length))


def picked(batch):
    s, _, scores = _start(batch)
    labels = _labels(s, batch)
    rows = s.Range(0, s.Squeeze(s.Shape(labels)), 1)
    at = s.Concat(s.Unsqueeze(rows, [1]), s.Unsqueeze(labels, [1]), axis=1)
    return s.model(_mean(s, s.GatherND(s.LogSoftmax(scores), at)))


def indexed_mask(batch):
    s, _, scores = _start(batch)
    labels = _labels(s, batch)
    rows = s.Unsqueeze(s.Range(0, s.Squeeze(s.Shape(labels)), 1), [1])
    shown = s.Unsqueeze(s.GatherND(s.Greater(labels, 0), rows), [1])
    return s.model(_mean(s, s.Abs(s.Where(shown, scores, 0.0))))


def tokens_first(batch):
    """As PyTorch's attention lays its rows out, with a class token for each example."""
    s, hidden, _ = _start(batch)
    size = [batch] if isinstance(batch, int) else s.Shape(hidden, end=1)
    tokens = s.Reshape(hidden, s.Concat(size, [3, 2], axis=0))
    first = s.Expand(s.weight(1, 1, 2), s.Concat(size, [1, 2], axis=0))
    rows = s.Transpose(s.Concat(first, tokens, axis=1), perm=[1, 0, 2])
    mixed = s.Gemm(s.Reshape(rows, s.Concat(s.Mul(size, 4), [2], axis=0)), s.weight(2, 2))
    back = s.Reshape(mixed, s.Concat([4], size, [2], axis=0))
    return s.model(_mean(s, s.Mul(s.Softmax(back, axis=0), rows)), back)


def square_input(batch):
    """One input is as long as the batch by chance."""
    s, hidden, _ = _start(batch)
    return s.model(_mean(s, s.Abs(s.MatMul(hidden, s.input("basis", WIDTH, 2)))))


SPLITTABLE = [
    mean,
    summed,
    ignored_and_weighted,
    masked,
    masked_term_by_term,
    decayed,
    root_mean_square,
    over_its_own_length,
    picked,
    indexed_mask,
    tokens_first,
    square_input,
]


def centred(batch):
    s, hidden, _ = _start(batch)
    return s.model(_mean(s, s.Abs(s.Sub(hidden, s.ReduceMean(hidden, [0])))))


def contrastive(batch):
    s, hidden, _ = _start(batch)
    other = s.MatMul(s.input("basis", batch, 2), s.weight(2, WIDTH))
    scores = s.MatMul(hidden, s.Transpose(other))
    return s.model(s.SoftmaxCrossEntropyLoss(scores, _labels(s, batch)))


def softmax_over_examples(batch):
    s, hidden, _ = _start(batch)
    return s.model(_mean(s, s.Mul(hidden, s.Softmax(hidden, axis=0))))


def pairs(batch):
    s, hidden, _ = _start(batch)
    return s.model(_mean(s, s.Abs(s.MatMul(s.Reshape(hidden, [-1, 12]), s.weight(12, 1)))))


MIXING = [centred, contrastive, softmax_over_examples, pairs]


def feeds_for(model, batch):
    random = np.random.default_rng(batch)
    arrays = {
        "x": random.normal(size=(batch, WIDTH)).astype(np.float32),
        "labels": np.resize([1, 3, 0, 0, 0, 2], batch),
        "basis": random.normal(size=(WIDTH, 2)).astype(np.float32),
    }
    return {value.name: arrays[value.name] for value in model.graph.input if value.name in arrays}
