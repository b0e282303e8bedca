"""A tiny decoder with a cache, with the inputs and outputs that exporters give one."""

import numpy as np
import onnx

from tests.onnx_models import Sketch

HEADS, HEAD_SIZE = 2, 16
WIDTH = HEADS * HEAD_SIZE


def decoder(vocabulary=2000, layers=2, flattens=False):
    """One that `flattens` has a Gemm over [batch * tokens, features] for each linear layer."""
    s = Sketch()
    ids = s.input("input_ids", "batch", "sequence", dtype=np.int64)
    mask = s.input("attention_mask", "batch", "total", dtype=np.int64)
    positions = s.input("position_ids", None, "sequence", dtype=np.int64)

    def reshaped(x, like, *sizes):
        return s.Reshape(x, s.Concat(s.Shape(like, end=2), list(sizes), axis=0))

    def linear(x, rows, columns):
        if not flattens:
            return s.MatMul(x, s.weight(rows, columns))
        flat = s.Gemm(s.Reshape(x, [-1, rows]), s.weight(rows, columns), s.weight(columns))
        return reshaped(flat, x, columns)

    def normalized(x):
        return s.LayerNormalization(x, 1 + np.zeros(WIDTH, "f"))

    def by_head(x):
        projected = linear(x, WIDTH, WIDTH)
        return s.Transpose(reshaped(projected, projected, HEADS, HEAD_SIZE), perm=[0, 2, 1, 3])

    keys = s.Range(0, s.Gather(s.Shape(mask), 1), 1)
    is_causal = s.LessOrEqual(keys, s.Unsqueeze(positions, [1, 3]))
    is_seen = s.And(is_causal, s.Unsqueeze(s.Cast(mask, to=onnx.TensorProto.BOOL), [1, 2]))
    bias = s.Where(is_seen, 0.0, -1e9)
    x = s.Gather(s.weight(vocabulary, WIDTH, scale=1), ids)
    x, outputs = s.Add(x, s.Gather(s.weight(512, WIDTH, scale=1), positions)), {}
    for layer in range(layers):
        given = normalized(x)
        for part in (f"{layer}.key", f"{layer}.value"):
            past = s.input(f"past_key_values.{part}", "batch", HEADS, "past", HEAD_SIZE)
            outputs[f"present.{part}"] = s.Concat(past, by_head(given), axis=2)
        *_, key, value = outputs.values()
        scores = s.MatMul(by_head(given), s.Transpose(key, perm=[0, 1, 3, 2]))
        mixed = s.MatMul(s.Softmax(s.Add(s.Mul(scores, HEAD_SIZE**-0.5), bias)), value)
        mixed = s.Transpose(mixed, perm=[0, 2, 1, 3])
        x = s.Add(x, linear(reshaped(mixed, mixed, WIDTH), WIDTH, WIDTH))
        x = s.Add(x, linear(s.Relu(linear(normalized(x), WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH))
    outputs = {"logits": linear(normalized(x), WIDTH, vocabulary), **outputs}
    return returning(s, outputs)


def returning(sketch, outputs):
    """Its model, with each output under its key."""
    names = {old: new for new, old in outputs.items()}
    for node in sketch.nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return sketch.model(*outputs)


def step(batch, sequence, past, layers=2):
    random = np.random.default_rng([batch, sequence, past])
    parts = (f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value"))
    shape = batch, HEADS, past, HEAD_SIZE
    return {
        "input_ids": random.integers(0, 100, (batch, sequence)),
        "attention_mask": np.ones((batch, past + sequence), np.int64),
        "position_ids": np.tile(np.arange(past, past + sequence), (batch, 1)),
    } | {f"past_key_values.{part}": random.standard_normal(shape, "f") for part in parts}
