"""Kernels that make a tensor from sizes, attributes or random numbers.

Random numbers are drawn on the CPU, so that a seed gives the same ones on every device.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import constant_tensor
from lowtide.runtime.devices import to_device, to_host
from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported
from lowtide.runtime.kernels.tiles import Tile, extents, filled

_BOOL_MASK_OPSET = 10


@KERNELS.rule("Shape")
def _shape(call: Call) -> Array:
    return call.xp.array(call.operand(0).shape[call.attr("start") : call.attr("end")], np.int64)


@KERNELS.rule("Size")
def _size(call: Call) -> Array:
    return call.xp.array(call.operand(0).size, np.int64)


@KERNELS.rule("Constant")
def _constant(call: Call) -> Array:
    [(name, attribute)] = call.node.attributes.items()
    if (tensor := constant_tensor(name, attribute)) is None or tensor.dtype == ir.DataType.STRING:
        raise Unsupported
    return to_device(call.xp, tensor.numpy())


@KERNELS.rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Array:
    value = call.attr("value", np.zeros(1, np.float32))
    out = call.out(0, tuple(call.integers(0) or ()), value.dtype)
    out[...] = to_device(call.xp, value.flat[0])
    return out


@KERNELS.rule("Range")
def _range(call: Call) -> Array:
    start, limit, delta = (call.operand(index).item() for index in range(3))
    count = -((start - limit) // delta) if isinstance(delta, int) else (limit - start) / delta
    out = call.out(0, (max(math.ceil(count), 0),), call.operand(0).dtype)
    return filled(call, out, lambda at: start + call.xp.arange(at[0].start, at[0].stop) * delta)


@KERNELS.rule("RandomNormal", "RandomNormalLike")
def _random_normal(call: Call) -> Array:
    out, mean, scale = call.out(0, *_form(call)), call.attr("mean", 0.0), call.attr("scale", 1.0)
    return filled(call, out, lambda tile: _rng(call).normal(mean, scale, extents(tile)))


@KERNELS.rule("RandomUniform", "RandomUniformLike")
def _random_uniform(call: Call) -> Array:
    out, low, high = call.out(0, *_form(call)), call.attr("low", 0.0), call.attr("high", 1.0)
    return filled(call, out, lambda tile: _rng(call).uniform(low, high, extents(tile)))


@KERNELS.rule("Bernoulli")
def _bernoulli(call: Call) -> Array:
    def drawn(tile: Tile) -> Array:
        return call.xp.asarray(_rng(call).random(extents(tile))) < call.operand(0)[tile]

    return filled(call, call.out(0, *_form(call)), drawn)


@KERNELS.rule("Multinomial")
def _multinomial(call: Call) -> Array:
    logits = to_host(call.operand(0)).astype(np.float64)
    bounds = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
    draws = _rng(call).random((len(logits), call.attr("sample_size", 1))) * bounds[:, -1:]
    classes = [row.searchsorted(drawn, "right") for row, drawn in zip(bounds, draws, strict=True)]
    dtype = ir.DataType(call.attr("dtype", ir.DataType.INT32)).numpy()
    return call.xp.asarray(np.reshape(classes, draws.shape), dtype)


@KERNELS.rule("Dropout")
def _dropout(call: Call) -> Sequence[Array]:
    x, xp, ratio, training = call.operand(0), call.xp, call.optional(1), call.optional(2)
    if training is None or not training.item():
        mask_type = np.bool_ if call.opset >= _BOOL_MASK_OPSET else x.dtype
        return x, xp.broadcast_to(xp.ones((), mask_type), x.shape)
    share = 0.5 if ratio is None else float(ratio.item())
    kept = call.out(1, x.shape, np.bool_)
    filled(call, kept, lambda tile: _rng(call).random(extents(tile), np.float32) >= share)
    out = xp.multiply(x, kept, out=call.out(0, x.shape, x.dtype))
    out *= x.dtype.type(1 / (1 - share))
    return out, kept


def _form(call: Call) -> tuple[tuple[int, ...], Any]:
    like = call.optional(0)
    shape, dtype = (call.attr("shape"), np.float32) if like is None else (like.shape, like.dtype)
    named = call.attr("dtype")
    return shape, dtype if named is None else ir.DataType(named).numpy()


def _rng(call: Call) -> np.random.Generator:
    """A node's own seed comes before the run's."""
    if "rng" not in call.memo:
        seed = call.attr("seed")
        own = None if seed is None else int(np.float64(seed).view(np.uint64))
        call.memo["rng"] = call.rng if own is None and call.rng else np.random.default_rng(own)
    rng: np.random.Generator = call.memo["rng"]
    return rng
