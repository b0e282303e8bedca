"""Matrix products and Einsum."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowtide.graph.onnx.operators import spelled_out
from lowtide.runtime.kernels.call import KERNELS, Array, Call, widened, working_type
from lowtide.runtime.kernels.tiles import BLOCK_ELEMENTS, WHOLE, part, tiles


@KERNELS.rule("MatMul")
def _matmul(call: Call) -> Array:
    return _product(call, call.operand(0), call.operand(1))


def _product(call: Call, a: Array, b: Array) -> Array:
    out, a, b, target = as_matrices(call, a, b)
    if b.ndim == 2 and a.ndim > 2 and a.size and a.flags.c_contiguous:
        a = a.reshape(-1, a.shape[-1])
        target = target.reshape(len(a), b.shape[1])
    _multiply(call, a, b, target)
    return out


def as_matrices(
    call: Call, a: Array, b: Array, dtype: Any = None
) -> tuple[Array, Array, Array, Array]:
    """The output of a product. Then both operands and that output, with vectors as matrices."""
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batch = left.shape[:-2]
    if right.ndim > 2 and right.shape[:-2] != batch:
        batch = np.broadcast_shapes(batch, right.shape[:-2])
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    out = call.out(0, shape, a.dtype if dtype is None else dtype)
    return out, left, right, out.reshape(*batch, left.shape[-2], right.shape[-1])


def _multiply(call: Call, a: Array, b: Array, out: Array) -> None:
    """numpy has no BLAS for 16-bit floats, nor CuPy for batches of bfloat16: they are widened."""
    if working_type(out.dtype) == out.dtype or (call.xp is not np and out.dtype == np.float16):
        call.xp.matmul(a, b, out=out)
        return
    side = max(1, min(math.isqrt(BLOCK_ELEMENTS), BLOCK_ELEMENTS // max(1, a.shape[-1])))
    for rows in tiles(call, out.shape[:-1], elements=side):
        left = widened(part(a, (*rows, WHOLE)))
        for (columns,) in tiles(call, out.shape[-1:], elements=side):
            out[*rows, columns] = left @ widened(part(b, (*rows[:-1], WHOLE, columns)))


@KERNELS.rule("Gemm")
def _gemm(call: Call) -> Array:
    a, b, c = call.operand(0), call.operand(1), call.optional(2)
    a = a.swapaxes(-1, -2) if call.attr("transA") and a.ndim > 1 else a
    alpha, beta = call.attr("alpha", 1.0), call.attr("beta", 1.0)
    out = _product(call, a, b.T if call.attr("transB") else b)
    if c is not None and alpha == beta == 1:
        out += c
    elif c is not None or alpha != 1:
        for tile in tiles(call, out.shape):
            shift = 0 if c is None or beta == 0 else beta * widened(part(c, tile))
            out[tile] = alpha * widened(out[tile]) + shift
    return out


@KERNELS.rule("Einsum")
def _einsum(call: Call) -> Array:
    operands: Sequence[Array] = call.inputs
    terms, result = spelled_out(call.attr("equation"), [x.ndim for x in operands])
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, length in zip(term, x.shape, strict=True):
            sizes[label] = length if sizes.get(label, 1) == 1 else sizes[label]
    out = call.out(0, tuple(sizes[label] for label in result), operands[0].dtype)
    equation = f"{','.join(terms)}->{result}"
    for tile in tiles(call, out.shape, elements=BLOCK_ELEMENTS):
        cuts = dict(zip(result, tile, strict=True))
        pieces = [
            widened(part(x, tuple(cuts.get(label, WHOLE) for label in term)))
            for term, x in zip(terms, operands, strict=True)
        ]
        out[tile] = call.xp.einsum(equation, *pieces, optimize=True)
    return out
