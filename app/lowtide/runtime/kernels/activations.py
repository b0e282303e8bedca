"""Formulas of the activation functions, in steps that make no array of their own."""

from collections.abc import Callable

import numpy as np

from lowtide.runtime.kernels.call import Array, Call
from lowtide.runtime.kernels.working import spare


def chosen(call: Call, out: Array, condition: Array, a: Array, b: Array) -> Array:
    result = spare(call, out)
    result[...] = b
    call.xp.copyto(result, a, where=condition)
    return result


def _flags(call: Call, comparison: Callable[..., Array], x: Array, limit: float) -> Array:
    return comparison(x, limit, out=call.scratch(x.shape, np.bool_))


def _leaky_relu(call: Call, out: Array, x: Array) -> Array:
    alpha = call.attr("alpha", 0.01)
    if 0 < alpha <= 1:
        return call.xp.maximum(x, call.xp.multiply(x, alpha, out=spare(call, out)), out=out)
    return _sloped(call, out, x, alpha)


def _sloped(call: Call, out: Array, x: Array, slope: Array) -> Array:
    below = call.xp.minimum(x, 0, out=spare(call, out))
    below *= slope
    return call.xp.add(call.xp.maximum(x, 0, out=out), below, out=out)


def _sigmoid(call: Call, out: Array, x: Array, alpha: float = 1.0) -> Array:
    call.xp.exp(call.xp.multiply(x, -alpha, out=out), out=out)
    out += 1
    return call.xp.divide(1, out, out=out)


def _swish(call: Call, out: Array, x: Array) -> Array:
    gate = _sigmoid(call, spare(call, out), x, call.attr("alpha", 1.0))
    return call.xp.multiply(x, gate, out=out)


def _ramp(call: Call, out: Array, x: Array, alpha: float, beta: float) -> Array:
    call.xp.multiply(x, alpha, out=out)
    out += beta
    return out.clip(0, 1, out=out)


def _hard_sigmoid(call: Call, out: Array, x: Array) -> Array:
    return _ramp(call, out, x, call.attr("alpha", 0.2), call.attr("beta", 0.5))


def _hard_swish(call: Call, out: Array, x: Array) -> Array:
    return call.xp.multiply(x, _ramp(call, spare(call, out), x, 1 / 6, 0.5), out=out)


def _softplus(call: Call, out: Array, x: Array) -> Array:
    xp, tail = call.xp, call.xp.abs(x, out=spare(call, out))
    xp.log1p(xp.exp(xp.negative(tail, out=tail), out=tail), out=tail)
    return xp.add(xp.maximum(x, 0, out=out), tail, out=out)


def _mish(call: Call, out: Array, x: Array) -> Array:
    gate = _softplus(call, spare(call, out), x)
    return call.xp.multiply(x, call.xp.tanh(gate, out=gate), out=out)


def _softsign(call: Call, out: Array, x: Array) -> Array:
    divisor = call.xp.abs(x, out=spare(call, out))
    divisor += 1
    return call.xp.divide(x, divisor, out=out)


def _elu(call: Call, out: Array, x: Array, alpha: float, stretch: float = 1.0) -> Array:
    xp, below = call.xp, call.xp.minimum(x, 0, out=spare(call, out))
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
    result, moved = spare(call, out), spare(call, out)
    result[...] = 0
    for comparison, sign in ((xp.greater, 1), (xp.less, -1)):
        xp.subtract(x, sign * bias, out=moved, casting="unsafe")
        xp.copyto(result, moved, where=_flags(call, comparison, x, sign * limit))
    return result


def _thresholded_relu(call: Call, out: Array, x: Array) -> Array:
    return chosen(call, out, _flags(call, call.xp.greater, x, call.attr("alpha", 1.0)), x, 0)


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Celu": lambda c, out, x: _elu(c, out, x, c.attr("alpha", 1.0), c.attr("alpha", 1.0)),
    "Elu": lambda c, out, x: _elu(c, out, x, c.attr("alpha", 1.0)),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "LeakyRelu": _leaky_relu,
    "Mish": _mish,
    "PRelu": _sloped,
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Swish": _swish,
    "ThresholdedRelu": _thresholded_relu,
}
