"""A small language model with tied embeddings, whose output is its loss."""

import numpy as np

from tests.onnx_models import Sketch

WORDS = 16


def transformer(batch, length, *, width=16, heads=2, layers=2):
    s = Sketch()
    table = s.weight(WORDS, width)
    x = s.Gather(table, s.input("tokens", batch, length, dtype=np.int64))

    def normal(x):
        return s.LayerNormalization(x, np.ones(width, np.float32), np.zeros(width, np.float32))

    def by_head(x, *order):
        return s.Transpose(
            s.Reshape(s.MatMul(x, s.weight(width, width)), [0, 0, heads, -1]), perm=order
        )

    for _ in range(layers):
        h = normal(x)
        scores = s.Mul(s.MatMul(by_head(h, 0, 2, 1, 3), by_head(h, 0, 2, 3, 1)), 0.35)
        mixed = s.MatMul(s.Softmax(scores), by_head(h, 0, 2, 1, 3))
        x = s.Add(x, s.Reshape(s.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1]))
        wide = s.Add(s.MatMul(normal(x), s.weight(width, 4 * width)), s.weight(4 * width))
        gelu = s.Mul(s.Mul(wide, 0.5), s.Add(s.Erf(s.Mul(wide, 0.7071)), 1.0))
        x = s.Add(x, s.MatMul(gelu, s.weight(4 * width, width)))
    logits = s.Transpose(s.MatMul(normal(x), s.Transpose(table)), perm=[0, 2, 1])
    s.SoftmaxCrossEntropyLoss(logits, s.input("labels", batch, length, dtype=np.int64))
    s.nodes[-1].output[0] = "loss"
    return s.model("loss")


def batch_of(batch, length):
    tokens = np.random.default_rng(0).integers(WORDS, size=(batch, length))
    return {"tokens": tokens, "labels": (tokens + 1) % WORDS}
