"""What each elementwise operator computes, on one tile.

A formula takes the call, the tile's place and its operands. It writes to the place and returns it,
or returns another array. The place may be an operand, so it is written only once every operand
that is still needed has been read. Values on the way are kept in the scratch space.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from lowtide.runtime.kernels.call import Array, Call, NeedsHost, Unsupported
from lowtide.runtime.kernels.cpu import rows
from lowtide.runtime.kernels.tiles import is_tuned

Formula: TypeAlias = Callable[..., Array]
_PREDICATES = {
    "And": "logical_and",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Not": "logical_not",
    "Or": "logical_or",
    "Xor": "logical_xor",
}
UFUNCS = {
    **_PREDICATES,
    **{op: op.lower() for op in ("Abs", "Add", "Ceil", "Exp", "Floor", "Log", "Sign", "Sqrt")},
    **{op: op.lower() for op in ("Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh", "Reciprocal")},
    **{op: op.lower() for op in ("Expm1", "Log1p")},
    **{f"A{op}": f"arc{op}" for op in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{f"Bitwise{op}": f"bitwise_{op.lower()}" for op in ("And", "Or", "Xor")},
    "BitwiseNot": "invert",
    "Mul": "multiply",
    "Neg": "negative",
    "Round": "rint",
    "Sub": "subtract",
}
"""Operators that are one function of the namespace, which needs no temporary."""


def chosen(call: Call, out: Array, condition: Array, a: Array, b: Array) -> Array:
    result = call.spare(out)
    result[...] = b
    call.xp.copyto(result, a, where=condition)
    return result


def _flags(call: Call, comparison: Callable[..., Array], x: Array, limit: float) -> Array:
    return comparison(x, limit, out=call.scratch(x.shape, np.bool_))


def _leaky_relu(call: Call, out: Array, x: Array) -> Array:
    alpha = call.attr("alpha", 0.01)
    if 0 < alpha <= 1:
        return call.xp.maximum(x, call.xp.multiply(x, alpha, out=call.spare(out)), out=out)
    return _sloped(call, out, x, alpha)


def _sloped(call: Call, out: Array, x: Array, slope: Array) -> Array:
    below = call.xp.minimum(x, 0, out=call.spare(out))
    below *= slope
    return call.xp.add(call.xp.maximum(x, 0, out=out), below, out=out)


def _sigmoid(call: Call, out: Array, x: Array, alpha: float = 1.0) -> Array:
    call.xp.exp(call.xp.multiply(x, -alpha, out=out), out=out)
    out += 1
    return call.xp.divide(1, out, out=out)


def _swish(call: Call, out: Array, x: Array) -> Array:
    gate = _sigmoid(call, call.spare(out), x, call.attr("alpha", 1.0))
    return call.xp.multiply(x, gate, out=out)


def _ramp(call: Call, out: Array, x: Array, alpha: float, beta: float) -> Array:
    call.xp.multiply(x, alpha, out=out)
    out += beta
    return out.clip(0, 1, out=out)


def _hard_sigmoid(call: Call, out: Array, x: Array) -> Array:
    return _ramp(call, out, x, call.attr("alpha", 0.2), call.attr("beta", 0.5))


def _hard_swish(call: Call, out: Array, x: Array) -> Array:
    return call.xp.multiply(x, _ramp(call, call.spare(out), x, 1 / 6, 0.5), out=out)


def _softplus(call: Call, out: Array, x: Array) -> Array:
    xp, tail = call.xp, call.xp.abs(x, out=call.spare(out))
    xp.log1p(xp.exp(xp.negative(tail, out=tail), out=tail), out=tail)
    return xp.add(xp.maximum(x, 0, out=out), tail, out=out)


def _mish(call: Call, out: Array, x: Array) -> Array:
    gate = _softplus(call, call.spare(out), x)
    return call.xp.multiply(x, call.xp.tanh(gate, out=gate), out=out)


def _softsign(call: Call, out: Array, x: Array) -> Array:
    divisor = call.xp.abs(x, out=call.spare(out))
    divisor += 1
    return call.xp.divide(x, divisor, out=out)


def _elu(call: Call, out: Array, x: Array, alpha: float, stretch: float = 1.0) -> Array:
    xp, below = call.xp, call.xp.minimum(x, 0, out=call.spare(out))
    below /= stretch
    xp.expm1(below, out=below)
    below *= alpha
    return xp.add(xp.maximum(x, 0, out=out), below, out=out)


def _selu(call: Call, out: Array, x: Array) -> Array:
    _elu(call, out, x, call.attr("alpha", 1.6732632423543772))
    return call.xp.multiply(out, call.attr("gamma", 1.0507009873554805), out=out)


def _shrink(call: Call, out: Array, x: Array) -> Array:
    """It takes integers too, which move by a fraction and are then truncated."""
    xp, bias, limit = call.xp, call.attr("bias", 0.0), call.attr("lambd", 0.5)
    result, moved = call.spare(out), call.spare(out)
    result[...] = 0
    for comparison, sign in ((xp.greater, 1), (xp.less, -1)):
        xp.subtract(x, sign * bias, out=moved, casting="unsafe")
        xp.copyto(result, moved, where=_flags(call, comparison, x, sign * limit))
    return result


def _thresholded_relu(call: Call, out: Array, x: Array) -> Array:
    return chosen(call, out, _flags(call, call.xp.greater, x, call.attr("alpha", 1.0)), x, 0)


def result_type(call: Call, dtypes: Sequence[Any]) -> np.dtype[Any]:
    op = call.node.op_type
    if op in _PREDICATES or op == "IsInf":
        return np.dtype(np.bool_)
    if op == "Cast":
        return _castable(dtypes[0], ir.DataType(call.attr("to")).numpy())
    if op == "CastLike":
        return _castable(*dtypes)
    result: np.dtype[Any] = np.dtype(dtypes[1 if op == "Where" else 0])
    return result


def _castable(*dtypes: Any) -> np.dtype[Any]:
    """Text, and types of eight bits or fewer that saturate or wrap, have rules of their own."""
    kinds: list[np.dtype[Any]] = [np.dtype(dtype) for dtype in dtypes]
    if any(np.dtype(kind.type).isbuiltin != 1 and kind.name != "bfloat16" for kind in kinds):
        raise Unsupported
    if any(kind.kind in "OSUT" for kind in kinds):
        raise Unsupported
    return kinds[-1]


def _ufunc(name: str) -> Formula:
    return lambda call, out, *xs: getattr(call.xp, name)(*xs, out=out)


def _folded(name: str) -> Formula:
    def fold(call: Call, out: Array, *xs: Array) -> Array:
        combine = getattr(call.xp, name)
        so_far, work = xs[0], call.spare(out) if len(xs) > 2 else None
        for x in xs[1:-1]:
            so_far = combine(so_far, x, out=work)
        return combine(so_far, xs[-1], out=out) if len(xs) > 1 else so_far

    return fold


def _mean(call: Call, out: Array, *xs: Array) -> Array:
    return call.xp.divide(_folded("add")(call, out, *xs), len(xs), out=out)


def _divide(call: Call, out: Array, a: Array, b: Array) -> Array:
    if out.dtype.kind not in "iu":
        return call.xp.divide(a, b, out=out)
    work = _remainder(call, call.spare(out), a, b, is_truncated=True)
    return call.xp.floor_divide(call.xp.subtract(a, work, out=work), b, out=out)


def _remainder(call: Call, out: Array, a: Array, b: Array, is_truncated: bool) -> Array:
    """With the sign of `a` if the quotient is truncated, and otherwise with that of `b`.

    CuPy's `fmod` rounds integers to doubles, and its `mod` of floats is a - floor(a / b) * b.
    Each is made of the other, which is exact.
    """
    xp, is_integer = call.xp, out.dtype.kind in "iu"
    if xp is np or is_truncated != is_integer:
        return (xp.fmod if is_truncated else xp.mod)(a, b, out=out)
    rest = xp.mod(a, b) if is_integer else xp.fmod(a, b)
    differs = (rest != 0) & ((a < 0) != (b < 0))
    if is_integer:
        return xp.where(differs, rest - b, rest)
    return xp.copysign(xp.where(differs, rest + b, rest), b)


def _power(call: Call, out: Array, base: Array, exponent: Array) -> Array:
    xp = call.xp
    if xp is np and exponent.size == 1 and (power := exponent.item()) in (2, 3):
        factor = base if power == 2 else xp.square(base, out=call.spare(base))
        return xp.multiply(factor, base, out=out)
    if base.dtype.kind not in "iu":
        return xp.power(base, exponent.astype(base.dtype, copy=False), out=out)
    if exponent.dtype.kind not in "iu":
        if xp is not np:  # CUDA's pow may fall just short of a whole number.
            raise NeedsHost
        return xp.power(base.astype(np.float64), exponent)
    whole = xp.power(base, abs(exponent).astype(base.dtype))
    return xp.where((exponent < 0) & (abs(base) != 1), 0, whole)


def _clip(
    call: Call, out: Array, x: Array, low: Array | None = None, high: Array | None = None
) -> Array:
    if call.opset < 11:
        low, high = call.attr("min"), call.attr("max")
    if low is None:
        return x if high is None else call.xp.minimum(x, high, out=out)
    if high is None:
        return call.xp.maximum(x, low, out=out)
    if is_tuned(out) and np.ndim(low) == np.ndim(high) == 0:
        return _looped(rows.clip_of, out, x, float(low), float(high))
    return x.clip(low, high, out=out)


def _relu(call: Call, out: Array, x: Array) -> Array:
    if is_tuned(out):
        return _looped(rows.clip_of, out, x, 0.0, math.inf)
    return call.xp.maximum(x, x.dtype.type(0), out=out)


def _is_infinite(call: Call, out: Array, x: Array) -> Array:
    positive = (x == math.inf) & bool(call.attr("detect_positive", 1))
    return positive | ((x == -math.inf) & bool(call.attr("detect_negative", 1)))


def _shift(call: Call, out: Array, x: Array, by: Array) -> Array:
    """A shift by the type's width or more is undefined in CUDA. In two steps, it is numpy's."""
    xp, most = call.xp, 8 * out.itemsize - 1
    shift = xp.left_shift if call.attr("direction") == "LEFT" else xp.right_shift
    if xp is np:
        return shift(x, by, out=out)
    is_beyond = (by < 0) | (by > most)
    return shift(shift(x, xp.where(is_beyond, most, by)), is_beyond.astype(x.dtype), out=out)


def _looped(loop: Callable[..., None], out: Array, x: Array, *limits: float) -> Array:
    if not x.flags.c_contiguous:
        out[...], x = x, out
    loop(x.reshape(-1), out.reshape(-1), *limits)
    return out


def _erf(call: Call, out: Array, x: Array) -> Array:
    if call.xp is not np:
        erf = importlib.import_module("cupyx.scipy.special").erf
        return erf(x, out=out) if out.dtype.kind == "f" else erf(x)
    if is_tuned(out):
        return _looped(rows.erf_of, out, x)
    doubles = call.scratch(x.shape, np.float64)
    doubles[...] = x
    rows.erf_of_doubles(doubles.reshape(-1))
    return doubles


def _gelu(call: Call, out: Array, x: Array) -> Array:
    xp, is_approximate = call.xp, call.attr("approximate") == "tanh"
    if is_tuned(out) and not is_approximate:
        return _looped(rows.gelu_of, out, x)
    gate = call.spare(out)
    if is_approximate:
        xp.square(x, out=gate)
        gate *= 0.044715 * math.sqrt(2 / math.pi)
        gate += math.sqrt(2 / math.pi)
        gate *= x
        xp.tanh(gate, out=gate)
    else:
        gate = _erf(call, gate, xp.multiply(x, math.sqrt(0.5), out=gate))
    gate += 1
    gate *= 0.5
    return xp.multiply(x, gate, out=out)


FORMULAS: dict[str, Formula] = {
    **{op: _ufunc(name) for op, name in UFUNCS.items()},
    "BitShift": _shift,
    "Cast": lambda c, out, x: x,
    "CastLike": lambda c, out, x, like: x,
    "Celu": lambda c, out, x: _elu(c, out, x, c.attr("alpha", 1.0), c.attr("alpha", 1.0)),
    "Clip": _clip,
    "Div": _divide,
    "Elu": lambda c, out, x: _elu(c, out, x, c.attr("alpha", 1.0)),
    "Erf": _erf,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "IsInf": _is_infinite,
    "LeakyRelu": _leaky_relu,
    "Max": _folded("maximum"),
    "Mean": _mean,
    "Min": _folded("minimum"),
    "Mish": _mish,
    "Mod": lambda c, out, a, b: _remainder(c, out, a, b, bool(c.attr("fmod"))),
    "Pow": _power,
    "PRelu": _sloped,
    "Relu": _relu,
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Sum": _folded("add"),
    "Swish": _swish,
    "ThresholdedRelu": _thresholded_relu,
    "Where": chosen,
}
