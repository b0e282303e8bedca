"""Random networks, built from the blocks that real exports are made of."""

import numpy as np
import onnx
from onnx import helper

from tests.passes.chunk.operator_cases import adding, convolved, padded, pooled, resized, sliced

_FLOAT = onnx.TensorProto.FLOAT


def _same_size(d, x, channels=4, wide=4):
    size = d.pick(1, 3, 5)
    return d.Conv(x, d.weight(wide, channels, size, 3), pads=[size // 2, 1] * 2)


def _bottleneck(d, x):
    return d.Add(x, _same_size(d, d.Tanh(_same_size(d, x, wide=16)), channels=16))


def _down_and_up(d, x):
    low = _same_size(d, d.Conv(x, d.weight(4, 4, 3, 3), strides=[2, 2], pads=[1] * 4))
    if d.pick(0, 1):
        high = d.ConvTranspose(low, d.weight(4, 4, 4, 4), strides=[2, 2], pads=[1] * 4)
    else:
        high = doubled(d, low, d.pick("align_corners", "half_pixel"))
    high = d.Slice(high, [0, 0, 0, 0], d.Shape(x))
    return _same_size(d, d.Concat(x, high, axis=1), channels=8)


def doubled(d, x, grid):
    none = np.zeros(0, np.float32)
    scales = np.float32([1, 1, 2, 2])
    return d.Resize(x, none, scales, mode="linear", coordinate_transformation_mode=grid)


def _pixel_shuffle(d, x):
    return d.DepthToSpace(_same_size(d, x, wide=16), blocksize=2)


def instance_norm(d, x):
    wide = d.InstanceNormalization(_same_size(d, x, wide=16), d.weight(16), d.weight(16))
    return _same_size(d, d.Relu(wide), channels=16)


def _reads_its_shape(d, x):
    wide = _same_size(d, x, wide=16)
    rows = d.Cast(d.size(wide, d.pick(0, 2, 3)), to=_FLOAT)
    return _same_size(d, d.Mul(wide, d.Sqrt(rows)), channels=16)


def _flattened(d, x):
    flat = (
        d.Softmax(d.Reshape(x, [0, 4, -1]), axis=-1) if d.pick(0, 1) else d.Reshape(x, [0, 4, -1])
    )
    return d.Reshape(d.MatMul(d.weight(4, 16), d.MatMul(d.weight(16, 4), flat)), d.Shape(x))


def _gated(d, x):
    return d.Mul(x, d.Sigmoid(d.GlobalAveragePool(_same_size(d, x))))


def _body(d, name, inputs, write):
    """Unused nodes take the body's places in the list, by which nodes are numbered."""
    first = len(d.nodes)
    results = write()
    inner = d.nodes[first:]
    d.nodes[first:] = [helper.make_node("Identity", ["x0"], [n.name]) for n in inner]
    return helper.make_graph(inner, name, inputs, [onnx.ValueInfoProto(name=r) for r in results])


def _branch(d, x):
    then, otherwise = (_body(d, name, [], lambda: [_bottleneck(d, x)]) for name in ("yes", "no"))
    test = d.Greater(d.size(x, 0), [2])
    return d.If(test, then_branch=then, else_branch=otherwise)


def _repeated(d, x):
    trip, going, state = (f"{name}{len(d.nodes)}" for name in ("start", "going", "carried"))
    given = [
        helper.make_tensor_value_info(trip, onnx.TensorProto.INT64, []),
        helper.make_tensor_value_info(going, onnx.TensorProto.BOOL, []),
        helper.make_tensor_value_info(state, _FLOAT, [None] * 4),
    ]
    body = _body(d, "again", given, lambda: [d.Identity(going), _bottleneck(d, state)])
    return d.Loop(np.int64(2), np.True_, x, body=body)


IMAGE_BLOCKS = (
    convolved,
    lambda d, x: convolved(d, x, op="ConvTranspose"),
    lambda d, x: pooled(d, d.pick("MaxPool", "AveragePool"), d.Pad(x, [0, 0, 4, 4] * 2)),
    lambda d, x: resized(d, x=x),
    lambda d, x: padded(d, x=x),
    lambda d, x: sliced(d, x=x),
    lambda d, x: d.Mul(x, x),
    *(_bottleneck, _down_and_up, _pixel_shuffle, instance_norm, _reads_its_shape, _flattened),
    *(_gated, _branch, _repeated),
)


def image_network(d):
    x = d.x("n", 4, "h", "w")
    for _ in range(d.between(2, 4)):
        x = d.Tanh(d.pick(*IMAGE_BLOCKS)(d, x))
    return d.Conv(x, d.weight(1, 4, 1, 1))


def _heads(d, x, heads):
    shape = d.Concat(d.size(x, 0), d.size(x, 1), [heads, 2], axis=0)
    split = d.Reshape(d.MatMul(x, d.weight(8, 2 * heads)), d.pick(shape, [0, 0, heads, 2]))
    return d.Transpose(split, perm=[0, 2, 1, 3])


def _shared_by_two(d, x):
    batch, rows = d.size(x, 0), d.size(x, 2)
    both = d.Expand(d.with_axes("Unsqueeze", x, [2]), d.Concat(batch, [2, 2], rows, [2], axis=0))
    return d.Reshape(both, d.Concat(batch, [4], rows, [2], axis=0))


def _causal(d, scores, cached):
    if d.opset >= 14 and not cached and d.pick(0, 1):
        never = onnx.numpy_helper.from_array(np.float32([-1e9]))
        square = d.Concat(d.size(scores, 2), d.size(scores, 3), axis=0)
        return d.Add(scores, d.Trilu(d.ConstantOfShape(square, value=never), np.int64(1)))
    rows, columns = (d.Gather(d.Shape(scores), np.int64(axis)) for axis in (2, 3))
    own = d.with_axes("Unsqueeze", d.Range(d.Sub(columns, rows), columns, np.int64(1)), [1])
    return d.Where(d.Less(own, d.Range(np.int64(0), columns, np.int64(1))), -1e9, scores)


def _written_attention(d, x):
    shared, cached = d.pick(2, 4), d.pick(0, 1)
    query, pair = _heads(d, x, 4), [_heads(d, x, shared) for _ in "kv"]
    if cached:
        pair = [d.Concat(d.x("n", shared, "p", 2), new, axis=2) for new in pair]
    key, value = (_shared_by_two(d, each) if shared == 2 else each for each in pair)
    scores = d.MatMul(query, d.Transpose(key, perm=[0, 1, 3, 2]))
    if not cached and d.pick(0, 1):
        full = d.Concat(d.size(x, 0), [1], d.size(x, 1), d.size(x, 1), axis=0)
        scores = d.Add(scores, d.Mul(d.Expand(d.x("n", 1, 1, "h"), full), 3.0))
    scores = _causal(d, scores, cached) if d.pick(0, 1) else scores
    mixed = d.Transpose(d.MatMul(d.Softmax(scores, axis=3), value), perm=[0, 2, 1, 3])
    return d.Reshape(mixed, d.pick(d.Shape(x), [0, 0, 8]))


def _fused_attention(d, x):
    if d.opset < 23:
        return _written_attention(d, x)
    pair = (d.MatMul(x, d.weight(8, 4)) for _ in "kv")
    return d.Attention(x, *pair, q_num_heads=4, kv_num_heads=2, is_causal=d.pick(0, 1))


def flat_feed_forward(d, x):
    def linear(x, given, made):
        shape = d.Concat(d.size(x, 0), d.size(x, 1), [made], axis=0)
        flat = d.Reshape(x, d.Concat([-1], d.size(x, 2), axis=0))
        return d.Reshape(d.Gemm(flat, d.weight(given, made), d.weight(made)), shape)

    wide = d.Add(linear(x, 8, 64), d.weight(64))
    return linear(d.Mul(d.Mul(wide, 0.5), d.Add(d.Erf(wide), 1.0)), 64, 8)


def quantized_feed_forward(d, x):
    def weight(*shape):
        return d.DequantizeLinear(d.random.integers(-9, 9, shape, np.int8), 0.0625, np.int8(0))

    wide = d.Relu(d.MatMul(x, weight(8, 64)))
    return d.MatMul(wide, d.Transpose(weight(8, 64)))


def _requantized(d, x):
    coarse = d.QuantizeLinear(d.Tile(d.x("n", "h", 8), [1, 1, 8]), 0.125, np.uint8(9))
    return d.Add(
        x, d.MatMul(d.Sin(d.DequantizeLinear(coarse, 0.125, np.uint8(9))), d.weight(64, 8))
    )


def _messages(d, x):
    nodes = d.Reshape(x, [-1, 8])
    source, target = (d.x(97, dtype=np.int64, within=(-1.9, 0.9)) for _ in "st")
    sent = d.MatMul(d.Tanh(d.MatMul(d.Gather(nodes, source), d.weight(8, 32))), d.weight(32, 8))
    places = d.Expand(d.with_axes("Unsqueeze", target, [1]), d.Shape(sent))
    return d.Reshape(d.ScatterElements(nodes, places, sent, **adding(d)), d.Shape(x))


TOKEN_BLOCKS = (
    *(_written_attention, _written_attention, _fused_attention, flat_feed_forward),
    *(quantized_feed_forward, _requantized, _messages),
)


def token_network(d):
    x = d.x("n", "h", 8)
    for _ in range(d.between(1, 3)):
        x = d.Add(x, d.pick(*TOKEN_BLOCKS)(d, x))
    return x


def repeating_network(d, images):
    """Two blocks, each drawn alike many times and otherwise now and then. No node has a body."""
    x = d.x("n", 4, "h", "w") if images else d.x("n", "h", 8)
    blocks = (_bottleneck, _down_and_up, _reads_its_shape, _flattened, _gated, instance_norm)
    pair = [d.pick(*(blocks if images else TOKEN_BLOCKS)) for _ in range(2)]
    seeds, rest = d.between(0, 999, 2), d.random
    for layer in range(5):
        d.random = np.random.default_rng(seeds[layer == 3])
        x = d.Add(x, d.Tanh(pair[layer == 1](d, x)))
    d.random = rest
    return x
