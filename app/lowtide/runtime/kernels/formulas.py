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

from lowtide.runtime.kernels.activations import ACTIVATIONS, chosen
from lowtide.runtime.kernels.call import Array, Call, Unsupported
from lowtide.runtime.kernels.cpu import rows
from lowtide.runtime.kernels.working import is_tuned, spare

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
        so_far, work = xs[0], spare(call, out) if len(xs) > 2 else None
        for x in xs[1:-1]:
            so_far = combine(so_far, x, out=work)
        return combine(so_far, xs[-1], out=out) if len(xs) > 1 else so_far

    return fold


def _mean(call: Call, out: Array, *xs: Array) -> Array:
    return call.xp.divide(_folded("add")(call, out, *xs), len(xs), out=out)


def _divide(call: Call, out: Array, a: Array, b: Array) -> Array:
    if out.dtype.kind not in "iu":
        return call.xp.divide(a, b, out=out)
    work = call.xp.fmod(a, b, out=spare(call, out))
    return call.xp.floor_divide(call.xp.subtract(a, work, out=work), b, out=out)


def _power(call: Call, out: Array, base: Array, exponent: Array) -> Array:
    xp = call.xp
    if xp is np and exponent.size == 1 and (power := exponent.item()) in (2, 3):
        factor = base if power == 2 else xp.square(base, out=spare(call, base))
        return xp.multiply(factor, base, out=out)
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
    if not x.flags.c_contiguous:
        out[...], x = x, out
    loop(x.reshape(-1), out.reshape(-1), *limits)
    return out


def _erf(call: Call, out: Array, x: Array) -> Array:
    if call.xp is not np:
        return importlib.import_module("cupyx.scipy.special").erf(x, out=out)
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
    gate = spare(call, out)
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
    **ACTIVATIONS,
    "BitShift": _shift,
    "Cast": lambda c, out, x: x,
    "CastLike": lambda c, out, x, like: x,
    "Clip": _clip,
    "Div": _divide,
    "Erf": _erf,
    "Gelu": _gelu,
    "IsInf": _is_infinite,
    "Max": _folded("maximum"),
    "Mean": _mean,
    "Min": _folded("minimum"),
    "Mod": lambda c, out, a, b: (c.xp.fmod if c.attr("fmod") else c.xp.mod)(a, b, out=out),
    "Pow": _power,
    "Relu": _relu,
    "Sum": _folded("add"),
    "Where": chosen,
}
