"""Quantized blocks, as onnxruntime's quantizer writes them. Each takes and gives floats."""

import numpy as np


def requantized(d, x, dtype=np.uint8, scale=1 / 64, negative_steps=120):
    zero = dtype(np.iinfo(dtype).min + negative_steps)
    return d.DequantizeLinear(d.QuantizeLinear(x, scale, zero), scale, zero)


def _integers(d, *shape):
    return d.random.integers(-60, 60, shape, np.int8)


def static_convolutions(d, x, dtype=np.uint8):
    """A skip connection gives one dequantized value two readers, with different halos."""

    def conv(x, given, made):
        weight = d.DequantizeLinear(_integers(d, made, given, 3, 3), 0.0031, np.int8(0))
        bias = d.DequantizeLinear(np.arange(made, dtype=np.int32), 0.0031 / 64, np.int32(0))
        return requantized(d, d.Relu(d.Conv(x, weight, bias, pads=[1] * 4)), dtype, 1 / 64, 0)

    skip = conv(requantized(d, x, dtype), 4, 16)
    deep = conv(conv(conv(skip, 16, 16), 16, 16), 16, 16)
    return conv(requantized(d, d.Add(skip, deep), dtype), 16, 4)


def static_attention(d, x, dtype=np.uint8):
    x = requantized(d, x, dtype)
    scores = requantized(d, d.MatMul(x, d.Transpose(x, perm=[0, 2, 1])), dtype, 1 / 16)
    weights = requantized(d, d.Softmax(scores, axis=2), dtype, 1 / 128)
    return requantized(d, d.MatMul(weights, x), dtype)


def _dynamic_product(d, op_type, x, shape, **attributes):
    integers, scale, zero = d.DynamicQuantizeLinear(x, outputs=3)
    product = getattr(d, op_type)(integers, _integers(d, *shape), zero, np.int8(0), **attributes)
    return d.Mul(d.Cast(product, to=1), d.Mul(scale, 0.0071))


def dynamic_feed_forward(d, x):
    wide = d.Add(_dynamic_product(d, "MatMulInteger", x, (8, 128)), d.weight(128))
    gate = d.Add(d.Erf(d.Div(wide, 2**0.5)), 1.0)
    return _dynamic_product(d, "MatMulInteger", d.Mul(d.Mul(wide, gate), 0.5), (128, 8))


def dynamic_convolutions(d, x):
    wide = d.Relu(_dynamic_product(d, "ConvInteger", x, (32, 4, 3, 3), pads=[1] * 4))
    return _dynamic_product(d, "ConvInteger", wide, (4, 32, 1, 1))


def quantized_weights(d, x):
    def product(x, rows, columns):
        scales = d.random.uniform(0.002, 0.004, (rows // 16, columns)).astype(np.float32)
        weight = d.DequantizeLinear(_integers(d, rows, columns), scales, axis=0, block_size=16)
        return d.MatMul(x, weight)

    return product(d.Relu(product(d.Tile(x, [1, 1, 4]), 32, 512)), 512, 8)
