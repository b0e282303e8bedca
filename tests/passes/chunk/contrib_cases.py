"""For each of onnxruntime's contrib operators, a way to draw a node with random attributes."""

import numpy as np

from lowtide.graph.onnx.traits import MICROSOFT
from tests.passes.chunk.operator_cases import image, operand

CASES = {}
HEADS, WIDTH = 4, 64


def case(*op_types):
    def enter(function):
        CASES.update(dict.fromkeys(op_types, function))
        return function

    return enter


def node(d, op, *inputs, **attributes):
    return getattr(d, op)(*inputs, domain=MICROSOFT, **attributes)


def tokens(d, width=WIDTH, length="h"):
    return d.x("n", length, width)


def integers(d, *shape, below, least=0, dtype=np.int32):
    return d.x(*shape, dtype=dtype, within=(least, below))


def random_bytes(d, *shape):
    return d.random.integers(256, size=shape, dtype=np.uint8)


def quantized(d, x):
    """A tensor with its scale and zero point."""
    grid = 1 / 128, np.uint8(128)
    return d.QuantizeLinear(x, *grid), *grid


def dequantized(d, op, *inputs, **attributes):
    grid = 1 / 64, np.uint8(100)
    inputs = (*grid, *inputs) if op == "QLinearConcat" else (*inputs, *grid)
    return d.DequantizeLinear(node(d, op, *inputs, **attributes), *grid)


@case("Gelu", "QuickGelu")
def _activation(d, op):
    return node(d, op, image(d))


@case("BiasGelu", "FastGelu")
def _biased(d, op):
    return node(d, op, tokens(d), d.weight(WIDTH))


@case("SimplifiedLayerNormalization")
def _norm(d, op):
    return d.SimplifiedLayerNormalization(tokens(d), d.weight(WIDTH))


@case("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(d, op):
    skip = d.x(*d.pick(("n", "h"), (1, "h"), ("h",)), WIDTH)
    made = node(d, op, tokens(d), skip, d.weight(WIDTH), d.weight(WIDTH), outputs=4)
    d.nodes[-1].output[1:3] = ["", ""]
    return d.Add(made[0], made[3])


@case("EmbedLayerNormalization")
def _embed_norm(d, op):
    ids, segments = (integers(d, "n", "h", below=below) for below in (50, 2))
    tables = [d.weight(rows, WIDTH) for rows in (50, 40, 2)]
    mask = d.Expand(np.int32(1), d.Shape(ids))
    positions = d.pick([], [integers(d, d.pick("n", 1), "h", below=40)])
    scales = d.weight(WIDTH), d.weight(WIDTH)
    made = node(d, op, ids, segments, *tables, *scales, mask, *positions, outputs=3)
    return d.Mul(d.Add(made[0], made[2]), d.Unsqueeze(d.Cast(made[1], to=1), [1, 2]))


@case("GatherBlockQuantized")
def _gather(d, op):
    bits, ids = d.pick(4, 8), integers(d, "n", "h", below=9)
    settings = {"bits": bits, "block_size": 16, "gather_axis": 0, "quantize_axis": 1}
    return node(d, op, random_bytes(d, 9, 4 * bits), ids, d.weight(9, 2), **settings)


@case("MatMulNBits")
def _packed_matmul(d, op):
    settings = {"K": WIDTH, "N": 48, "bits": 4, "block_size": 32, "accuracy_level": d.pick(0, 4)}
    return node(d, op, tokens(d), random_bytes(d, 48, 2, 16), d.weight(48, 2), **settings)


@case("MatMulBnb4")
def _normal_float_matmul(d, op):
    settings = {"K": WIDTH, "N": 8, "block_size": 32, "quant_type": 1}
    return node(d, op, tokens(d), random_bytes(d, 4 * WIDTH), d.weight(16), **settings)


@case("FusedMatMul")
def _matmul(d, op):
    settings, operands, by_batch = {}, [], d.pick(0, 0, 1)
    for name, matrix in (("A", ["h", 6]), ("B", [6, "w"])):
        batch = ["n", 2] if by_batch else d.pick(["n", 2], ["n", 1], [2], [])
        settings |= {f"trans{name}": d.pick(0, 1), f"transBatch{name}": d.pick(0, by_batch)}
        rows, columns = matrix[::-1] if settings[f"trans{name}"] else matrix
        leading = [rows, *batch] if settings[f"transBatch{name}"] else [*batch, rows]
        operands.append(d.x(*leading, columns))
    return node(d, op, *operands, alpha=0.5, **settings)


@case("MatMulIntegerToFloat")
def _scaled_matmul(d, op):
    x, scale, zero = quantized(d, tokens(d))
    return node(d, op, x, random_bytes(d, WIDTH, 8), scale, d.weight(8), zero)


@case("DynamicQuantizeMatMul")
def _dynamic_matmul(d, op):
    return node(d, op, tokens(d), random_bytes(d, WIDTH, 8), 0.01)


@case("FusedGemm", "QGemm")
def _gemm(d, op):
    flips = {"transA": d.pick(0, 1), "transB": d.pick(0, 1)}
    a, b = d.x(*("h", 8)[:: 1 - 2 * flips["transA"]]), (8, 5)[:: 1 - 2 * flips["transB"]]
    if op == "FusedGemm":
        return node(d, op, a, d.weight(*b), d.x("h", 1), activation="Relu", **flips)
    inputs = *quantized(d, a), random_bytes(d, *b), 0.002, np.uint8(128), np.int32(range(5))
    return d.pick(node, dequantized)(d, op, *inputs, **flips)


@case("FusedConv")
def _conv(d, op):
    stride, pad = d.pick((1, 1), (1, 1), (2, 1), (1, 0))
    summed = [image(d, 6)] if (stride, pad) == (1, 1) else []
    settings = {"activation": "Relu", "strides": [stride] * 2, "pads": [pad] * 4}
    return node(d, op, image(d), d.weight(6, 4, 3, 3), d.weight(6), *summed, **settings)


@case("QLinearLeakyRelu", "QLinearSigmoid")
def _quantized_activation(d, op):
    return dequantized(d, op, *quantized(d, image(d)))


@case("QLinearAdd", "QLinearMul", "QLinearWhere")
def _quantized_elementwise(d, op):
    condition = [d.Greater(operand(d), 0.0)] if op == "QLinearWhere" else []
    return dequantized(d, op, *condition, *quantized(d, image(d)), *quantized(d, operand(d)))


@case("QLinearConcat")
def _concat(d, op):
    return dequantized(d, op, *quantized(d, image(d)), *quantized(d, image(d)), axis=d.pick(1, -1))


@case("QLinearSoftmax")
def _softmax(d, op):
    return dequantized(d, op, *quantized(d, image(d)), axis=d.pick(1, -1), opset=d.pick(11, 13))


@case("QLinearAveragePool")
def _pool(d, op):
    settings = {"strides": [d.pick(1, 2)] * 2, "pads": [d.pick(0, 1)] * 4}
    settings |= {"kernel_shape": [3, 3], "count_include_pad": d.pick(0, 1)}
    return dequantized(d, op, *quantized(d, d.Pad(image(d), [0, 0, 1, 1] * 2)), **settings)


@case("QLinearGlobalAveragePool")
def _global_pool(d, op):
    return dequantized(d, op, *quantized(d, image(d, 32)), channels_last=d.pick(0, 1))


@case("QuantizeLinear", "DequantizeLinear")
def _quantize(d, _):
    grid = np.float32([0.1, 0.2, 0.3, 0.4]), np.uint8([9, 8, 7, 6])
    return node(d, "DequantizeLinear", node(d, "QuantizeLinear", image(d), *grid), *grid)


@case("RotaryEmbedding")
def _rotary_embedding(d, op):
    x = d.x(*d.pick(("n", "h", WIDTH), ("n", HEADS, "h", 16)))
    positions = integers(d, *d.pick(("n", "h"), (1,)), below=9, dtype=np.int64)
    return node(d, op, x, positions, d.weight(40, 8), d.weight(40, 8), interleaved=d.pick(0, 1))


def _mask(d, keys):
    shape = d.pick(None, ("n",), ("n", keys), ("n", "h", keys))
    return integers(d, *shape, below=2, least=len(shape) == 1) if shape else ""


def _score_bias(d, keys):
    return d.x(d.pick("n", 1), HEADS, "h", keys) if d.pick(0, 1) else ""


def _cache(d, heads):
    return [d.x("n", heads, "p", 16) for _ in "kv"]


@case("Attention")
def _attention(d, op):
    settings = {"num_heads": HEADS, "unidirectional": d.pick(0, 0, 1)}
    sizes = settings["qkv_hidden_sizes"] = d.pick([WIDTH] * 3, [32, 32, 48])
    weights = d.weight(WIDTH, sum(sizes)), d.weight(sum(sizes))
    return node(d, op, tokens(d), *weights, _mask(d, "h"), "", _score_bias(d, "h"), **settings)


def self_attention(d, op):
    """With any of a cache, a causal mask, a bias and a mask, which may be one column to ignore."""
    has_past, is_projected = d.pick(0, 1), op == "Attention"
    x, weights = tokens(d), d.weight(WIDTH, 3 * WIDTH)
    past = d.x(2, "n", HEADS, "p", 16) if has_past else ""
    keys = d.Add(d.size(x, 1), d.size(past, 3) if has_past else [0])
    mask = d.pick("", "keys", "column" if is_projected else "")
    if mask == "keys":
        ramp = d.Range(0, d.with_axes("Squeeze", keys, [0]), 1)
        mask = d.Cast(d.Less(ramp, integers(d, "n", 1, least=1, below=20, dtype=np.int64)), to=6)
    elif mask:
        mask = integers(d, "n", 1, below=2)
    score_bias = "" if has_past else _score_bias(d, "h")
    settings = {"num_heads": HEADS, "unidirectional": d.pick(0, 1), "scale": d.pick(0.0, 0.1)}
    if is_projected:
        inputs = x, weights, d.weight(3 * WIDTH), mask, past, score_bias
        return node(d, op, *inputs, outputs=1 + has_past, **settings)
    cache = [d.Gather(past, at) for at in range(2 * has_past)]
    inputs = x, d.Sin(x), d.Cos(x), d.weight(3 * WIDTH), mask, score_bias, *cache
    return node(d, op, *inputs, outputs=d.pick(3, 3 if has_past else 1), **settings)


@case("QAttention")
def _quantized_attention(d, op):
    x, scale, zero = quantized(d, tokens(d))
    weights = random_bytes(d, WIDTH, 3 * WIDTH), d.weight(3 * WIDTH)
    return node(d, op, x, *weights, scale, 0.002, _mask(d, "h"), zero, zero, num_heads=HEADS)


@case("MultiHeadAttention")
def _multi_head_attention(d, op):
    if d.pick(0, 0, 1):
        inputs = tokens(d), tokens(d), tokens(d), "", "", "", *_cache(d, HEADS)
        return node(d, op, *inputs, num_heads=HEADS, unidirectional=1, outputs=3)
    shape = d.pick(("n", "w", WIDTH), ("n", HEADS, "w", 16))
    inputs = tokens(d), d.x(*shape), d.x(*shape), "", _mask(d, "w"), _score_bias(d, "w")
    return node(d, op, *inputs, num_heads=HEADS)


@case("GroupQueryAttention")
def _group_query_attention(d, op):
    """A prompt, or a step of one token. Some examples are shorter than the batch's longest."""
    is_step = d.pick(0, 1)
    widths = d.pick([2 * WIDTH, 0, 0], [WIDTH, 32, 32])
    new = [tokens(d, width, 1 if is_step else "h") if width else "" for width in widths]
    cache = _cache(d, 2) if is_step else ["", ""]
    total = d.Add(d.size(cache[0], 2), [1]) if is_step else d.size(new[0], 1)
    last = d.Max(d.Sub(total, integers(d, "n", least=1, below=4, dtype=np.int64)), [0])
    lengths = d.Cast(last, to=6), d.Cast(total, to=6)
    settings = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
    return node(d, op, *new, *cache, *lengths, d.weight(40, 8), d.weight(40, 8), **settings)
