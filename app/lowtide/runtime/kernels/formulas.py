"""What each elementwise operator computes, on one tile.

A formula takes the call, the tile's place and its operands. It writes to the place and returns it,
or returns another array. The place may be an operand, so only its last step may write there.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from lowtide.runtime.kernels.call import Array, Call, Unsupported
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
    **{f"A{op}": f"arc{op}" for op in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{f"Bitwise{op}": f"bitwise_{op.lower()}" for op in ("And", "Or", "Xor")},
    "BitwiseNot": "invert",
    "Mul": "multiply",
    "Neg": "negative",
    "Round": "rint",
    "Sub": "subtract",
}
"""Operators that are one function of the namespace, which needs no temporary."""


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
        return combine(reduce(combine, xs[:-1]), xs[-1], out=out) if len(xs) > 1 else xs[0]

    return fold


def _divide(call: Call, out: Array, a: Array, b: Array) -> Array:
    if out.dtype.kind not in "iu":
        return call.xp.divide(a, b, out=out)
    return (a - call.xp.fmod(a, b)) // b


def _power(call: Call, out: Array, base: Array, exponent: Array) -> Array:
    xp = call.xp
    if xp is np and exponent.size == 1 and (power := exponent.item()) in (2, 3):
        return xp.multiply(base if power == 2 else base * base, base, out=out)
    if base.dtype.kind not in "iu":
        return xp.power(base, exponent.astype(base.dtype, copy=False), out=out)
    if exponent.dtype.kind not in "iu":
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
    shift = call.xp.left_shift if call.attr("direction") == "LEFT" else call.xp.right_shift
    return shift(x, by, out=out)


def _looped(loop: Callable[..., None], out: Array, x: Array, *limits: float) -> Array:
    loop(np.ascontiguousarray(x).reshape(-1), out.reshape(-1), *limits)
    return out


def _erf(call: Call, out: Array, x: Array) -> Array:
    if call.xp is not np:
        return importlib.import_module("cupyx.scipy.special").erf(x)
    if is_tuned(out):
        return _looped(rows.erf_of, out, x)
    doubles = np.array(x, np.float64, order="C")
    rows.erf_of_doubles(doubles.reshape(-1))
    return doubles


def _gelu(call: Call, out: Array, x: Array) -> Array:
    if call.attr("approximate") == "tanh":
        return 0.5 * x * (1 + call.xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    if is_tuned(out):
        return _looped(rows.gelu_of, out, x)
    return 0.5 * x * (1 + _erf(call, out, x * math.sqrt(0.5)))


def _leaky_relu(call: Call, out: Array, x: Array) -> Array:
    alpha = call.attr("alpha", 0.01)
    if 0 < alpha <= 1:
        return call.xp.maximum(x, alpha * x, out=out)
    return call.xp.where(x < 0, alpha * x, x)


def _sigmoid(call: Call, x: Array) -> Array:
    return 1 / (1 + call.xp.exp(-x))


def _softplus(call: Call, x: Array) -> Array:
    return call.xp.maximum(x, 0) + call.xp.log1p(call.xp.exp(-abs(x)))


def _elu(call: Call, x: Array, alpha: float, stretch: float = 1.0) -> Array:
    return call.xp.where(x > 0, x, alpha * call.xp.expm1(x / stretch))


def _selu(call: Call, out: Array, x: Array) -> Array:
    alpha = call.attr("alpha", 1.6732632423543772)
    return call.attr("gamma", 1.0507009873554805) * _elu(call, x, alpha)


def _shrink(call: Call, out: Array, x: Array) -> Array:
    bias, limit = call.attr("bias", 0.0), call.attr("lambd", 0.5)
    return call.xp.where(x < -limit, x + bias, call.xp.where(x > limit, x - bias, 0))


FORMULAS: dict[str, Formula] = {
    **{op: _ufunc(name) for op, name in UFUNCS.items()},
    "BitShift": _shift,
    "Cast": lambda c, out, x: x,
    "CastLike": lambda c, out, x, like: x,
    "Celu": lambda c, out, x: _elu(c, x, c.attr("alpha", 1.0), c.attr("alpha", 1.0)),
    "Clip": _clip,
    "Div": _divide,
    "Elu": lambda c, out, x: _elu(c, x, c.attr("alpha", 1.0)),
    "Erf": _erf,
    "Gelu": _gelu,
    "HardSigmoid": lambda c, out, x: (c.attr("alpha", 0.2) * x + c.attr("beta", 0.5)).clip(0, 1),
    "HardSwish": lambda c, out, x: x * (x / 6 + 0.5).clip(0, 1),
    "IsInf": _is_infinite,
    "LeakyRelu": _leaky_relu,
    "Max": _folded("maximum"),
    "Mean": lambda c, out, *xs: reduce(c.xp.add, xs) / len(xs),
    "Min": _folded("minimum"),
    "Mish": lambda c, out, x: x * c.xp.tanh(_softplus(c, x)),
    "Mod": lambda c, out, a, b: (c.xp.fmod if c.attr("fmod") else c.xp.mod)(a, b, out=out),
    "PRelu": lambda c, out, x, slope: c.xp.where(x < 0, x * slope, x),
    "Pow": _power,
    "Relu": _relu,
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": lambda c, out, x: _sigmoid(c, x),
    "Softplus": lambda c, out, x: _softplus(c, x),
    "Softsign": lambda c, out, x: x / (1 + abs(x)),
    "Sum": _folded("add"),
    "Swish": lambda c, out, x: x * _sigmoid(c, c.attr("alpha", 1.0) * x),
    "ThresholdedRelu": lambda c, out, x: c.xp.where(x > c.attr("alpha", 1.0), x, 0),
    "Where": lambda c, out, condition, a, b: c.xp.where(condition, a, b),
}
