"""A small BERT-like encoder with seeded random weights, to try lowtide on.

python examples/transformer.py transformer.onnx
"""

import sys

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 1000
POSITIONS = 512
WIDTH = 128
HEADS = 4


def build(
    batch: int = 8, sequence: int = 384, layers: int = 2, dynamic: bool = False, seed: int = 0
) -> onnx.ModelProto:
    """`input_ids` and `attention_mask` in, `hidden_states` out.

    A dynamic model has the dimensions `batch` and `sequence` in place of those two sizes.
    """
    graph = _Graph(seed)
    hidden = _embeddings(graph, "input_ids", max(POSITIONS, sequence))
    bias = _mask_bias(graph, "attention_mask")
    for layer in range(layers):
        graph.scope = f"layer.{layer}/attention"
        hidden = _normalized(graph, graph.op("Add", hidden, _attention(graph, hidden, bias)))
        graph.scope = f"layer.{layer}/feed_forward"
        hidden = _normalized(graph, graph.op("Add", hidden, _feed_forward(graph, hidden)))
    graph.nodes[-1].output[0] = "hidden_states"

    tokens: list[int | str] = ["batch", "sequence"] if dynamic else [batch, sequence]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, tokens)
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("hidden_states", TensorProto.FLOAT, [*tokens, WIDTH])
    return helper.make_model(
        helper.make_graph(graph.nodes, "encoder", inputs, [output], graph.weights),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )


class _Graph:
    """Collects nodes and weights, and names them after the part being built."""

    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.scope = "embeddings"
        self._random = np.random.default_rng(seed)

    def op(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"{self.scope}/{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}:0"], name, **attributes))
        return f"{name}:0"

    def constant(self, value: ArrayLike, dtype: type = np.float32) -> str:
        name = f"{self.scope}/weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, scale: float = 1.0) -> str:
        return self.constant(self._random.normal(scale=scale, size=shape))


def _embeddings(graph: _Graph, token_ids: str, positions: int) -> str:
    words = graph.op("Gather", graph.weight(VOCABULARY, WIDTH), token_ids)
    length = graph.op("Shape", token_ids, start=1, end=2)
    places = graph.op(
        "Slice", graph.weight(positions, WIDTH), graph.constant([0], np.int64), length
    )
    return _normalized(graph, graph.op("Add", words, places))


def _mask_bias(graph: _Graph, mask: str) -> str:
    kept = graph.op("Cast", mask, to=TensorProto.FLOAT)
    kept = graph.op("Unsqueeze", kept, graph.constant([1, 2], np.int64))
    return graph.op("Mul", graph.op("Sub", graph.constant(1.0), kept), graph.constant(-1e4))


def _attention(graph: _Graph, hidden: str, bias: str) -> str:
    def heads(*order: int) -> str:
        split = graph.constant([0, 0, HEADS, WIDTH // HEADS], np.int64)
        projected = graph.op("Reshape", _linear(graph, hidden, WIDTH, WIDTH), split)
        return graph.op("Transpose", projected, perm=order)

    queries, keys, values = heads(0, 2, 1, 3), heads(0, 2, 3, 1), heads(0, 2, 1, 3)
    scores = graph.op("MatMul", queries, keys)
    scores = graph.op("Div", scores, graph.constant((WIDTH // HEADS) ** 0.5))
    shares = graph.op("Softmax", graph.op("Add", scores, bias), axis=-1)
    mixed = graph.op("Transpose", graph.op("MatMul", shares, values), perm=(0, 2, 1, 3))
    joined = graph.op("Reshape", mixed, graph.constant([0, 0, WIDTH], np.int64))
    return _linear(graph, joined, WIDTH, WIDTH)


def _feed_forward(graph: _Graph, hidden: str) -> str:
    wide = _linear(graph, hidden, WIDTH, 4 * WIDTH)
    error_function = graph.op("Erf", graph.op("Div", wide, graph.constant(2**0.5)))
    gated = graph.op("Mul", wide, graph.op("Add", error_function, graph.constant(1.0)))
    return _linear(graph, graph.op("Mul", gated, graph.constant(0.5)), 4 * WIDTH, WIDTH)


def _linear(graph: _Graph, value: str, fan_in: int, fan_out: int) -> str:
    product = graph.op("MatMul", value, graph.weight(fan_in, fan_out, scale=fan_in**-0.5))
    return graph.op("Add", product, graph.weight(fan_out, scale=0.02))


def _normalized(graph: _Graph, value: str) -> str:
    gain, shift = graph.constant(np.ones(WIDTH)), graph.weight(WIDTH, scale=0.02)
    return graph.op("LayerNormalization", value, gain, shift, axis=-1)


if __name__ == "__main__":
    onnx.save(build(), sys.argv[1] if len(sys.argv) > 1 else "transformer.onnx")
