"""Quantized operators. Integer products run on float BLAS, in pieces small enough to be exact."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.runtime.kernels.call import KERNELS, Array, Call, Unsupported
from lowtide.runtime.kernels.convolution import unfolded
from lowtide.runtime.kernels.products import as_matrices
from lowtide.runtime.kernels.tiles import WHOLE, Tile, even_cuts, extents, filled, part, tiles
from lowtide.runtime.kernels.windows import sliding

_EXACT_DEPTH = 256
"""float32 holds every sum of this many products of two bytes: 256 * 255 * 255 < 2^24."""
_BLOCK_SIDE = 512


@KERNELS.rule("QuantizeLinear")
def _quantize(call: Call) -> Array:
    x, scale, zero = call.operand(0), call.operand(1), call.optional(2)
    dtype = _named_type(call, np.uint8) if zero is None else zero.dtype
    if call.attr("precision"):
        raise Unsupported
    _require_integers(dtype)
    out = call.out(0, x.shape, dtype)
    for tile in tiles(call, x.shape):
        step, offset = (_parameter(call, p, tile) for p in (scale, zero))
        out[tile] = _rounded(call, (x[tile] / step).astype(np.float32, copy=False), offset, dtype)
    return out


@KERNELS.rule("DequantizeLinear")
def _dequantize(call: Call) -> Array:
    x, scale, zero = call.operand(0), call.operand(1), call.optional(2)
    out = call.out(0, x.shape, _named_type(call, scale.dtype))
    for tile in tiles(call, x.shape):
        step, offset = (_parameter(call, p, tile) for p in (scale, zero))
        out[tile] = _centred(x[tile], offset) * step.astype(np.float32)
    return out


@KERNELS.rule("DynamicQuantizeLinear")
def _dynamic_quantize(call: Call) -> list[Array]:
    xp = call.xp
    x = call.operand(0)
    low, high = (xp.minimum(x.min(), 0), xp.maximum(x.max(), 0)) if x.size else xp.zeros(2, x.dtype)
    scale = xp.where(high == low, 1, (high - low) / np.float32(255)).astype(np.float32)
    zero = xp.asarray(_rounded(call, -low / scale, None, np.uint8)).astype(np.uint8)
    out = call.out(0, x.shape, np.uint8)
    filled(call, out, lambda tile: _rounded(call, x[tile] / scale, zero, np.uint8))
    return [out, scale, zero]


@KERNELS.rule("MatMulInteger")
def _matmul_integer(call: Call) -> Array:
    out, a, b, target = as_matrices(call, call.operand(0), call.operand(1), np.int32)
    for tile, sums in _products(
        call, a, _by_row(call.optional(2)), b, call.optional(3), target.shape
    ):
        target[tile] = sums
    return out


@KERNELS.rule("QLinearMatMul")
def _qlinear_matmul(call: Call) -> Array:
    operands: Sequence[Array] = call.inputs
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = operands
    _require_integers(a.dtype, b.dtype, zero.dtype)
    out, a, b, target = as_matrices(call, a, b, zero.dtype)
    for tile, sums in _products(call, a, _by_row(a_zero), b, b_zero, target.shape):
        factor = part(_by_row(a_scale), tile) * part(b_scale, tile) / part(_by_row(scale), tile)
        target[tile] = _rounded(call, sums * factor, part(_by_row(zero), tile), zero.dtype)
    return out


@KERNELS.rule("ConvInteger")
def _conv_integer(call: Call) -> Array:
    return _convolve(
        call, call.operand(0), call.optional(2), call.operand(1), call.optional(3), np.int32
    )


@KERNELS.rule("QLinearConv")
def _qlinear_conv(call: Call) -> Array:
    operands: Sequence[Array] = call.inputs
    x, x_scale, x_zero, weights, w_scale, w_zero, scale, zero = operands[:8]
    factor, bias = (x_scale * w_scale / scale).reshape(-1, 1), call.optional(8)

    def requantize(sums: Array) -> Array:
        biased = sums if bias is None else sums + bias[:, None]
        return _rounded(call, biased * factor, zero, zero.dtype)

    return _convolve(call, x, x_zero, weights, w_zero, zero.dtype, requantize)


def _convolve(
    call: Call,
    x: Array,
    x_zero: Array | None,
    weights: Array,
    w_zero: Array | None,
    dtype: Any,
    finish: Callable[[Array], Array] = lambda sums: sums,
) -> Array:
    windows = sliding(call, x.shape[2:], weights.shape[2:])
    out = call.out(0, (len(x), len(weights), *windows.counts), dtype)
    filters = _centred(weights.reshape(len(weights), -1), _by_row(w_zero))
    filters = filters.reshape(call.attr("group", 1), -1, filters.shape[1])
    padding = 0 if x_zero is None else x_zero.reshape(())
    for image, tile, columns in unfolded(call, windows, x, x.dtype, len(weights), padding):
        sums = sum(
            (filters[..., cut] @ _centred(columns[:, cut], x_zero)).astype(np.int32)
            for cut in even_cuts(filters.shape[2], _EXACT_DEPTH)
        )
        result = finish(call.xp.reshape(sums, (len(weights), -1)))
        out[image, :, *tile] = result.reshape(-1, *extents(tile))
    return out


def _products(
    call: Call, a: Array, a_zero: Array, b: Array, b_zero: Array | None, shape: Sequence[int]
) -> Iterator[tuple[Tile, Array]]:
    for rows in tiles(call, shape[:-1], elements=_BLOCK_SIDE):
        for (columns,) in tiles(call, shape[-1:], elements=_BLOCK_SIDE):
            sums = call.xp.zeros(extents((*rows, columns)), np.int32)
            for cut in even_cuts(a.shape[-1], _EXACT_DEPTH):
                across, down = (*rows, cut), (*rows[:-1], cut, columns)
                left = _centred(part(a, across), part(a_zero, across))
                sums += (left @ _centred(part(b, down), part(b_zero, down))).astype(np.int32)
            yield (*rows, columns), sums


def _by_row(parameter: Array | None) -> Array:
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 else parameter


def _centred(x: Array, zero: Array | None) -> Array:
    floats = x.astype(np.float32)
    if zero is not None:
        floats -= zero.astype(np.float32)
    return floats


def _rounded(call: Call, x: Array, zero: Array | None, dtype: Any) -> Array:
    limits, whole = np.iinfo(dtype), call.xp.rint(x)
    shifted = whole if zero is None else whole + zero.astype(whole.dtype)
    return shifted.clip(float(limits.min), float(limits.max))


def _parameter(call: Call, parameter: Array | None, tile: Tile) -> Array:
    """A tile's scales or zero points: one in all, one for each index of an axis, or each block."""
    if parameter is None or parameter.size == 1:
        return None if parameter is None else parameter.reshape(())
    axis = call.axis(1)
    if block := call.attr("block_size"):
        if call.operand(0).shape[axis] > block * parameter.shape[axis]:
            raise ValueError(f"{parameter.shape[axis]} blocks of {block} don't cover axis {axis}")
        blocks = call.xp.arange(tile[axis].start, tile[axis].stop) // block
        return parameter[*tile[:axis], WHOLE, *tile[axis + 1 :]].take(blocks, axis)
    return parameter[tile[axis]].reshape(-1, *(1,) * (len(tile) - axis - 1))


def _named_type(call: Call, default: Any) -> Any:
    code = call.attr("output_dtype")
    return ir.DataType(code).numpy() if code else default


def _require_integers(*dtypes: Any) -> None:
    if any(np.dtype(dtype).kind not in "iu" for dtype in dtypes):
        raise Unsupported
