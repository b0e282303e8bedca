"""Kernels that make a tensor out of sizes or attributes."""

import math

import numpy as np

from lowtide.runtime.kernels.call import Array, Call, KernelTable, Unsupported
from lowtide.runtime.kernels.tiles import filled

KERNELS = KernelTable()

_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@KERNELS.rule("Shape")
def _shape(call: Call) -> Array:
    return call.xp.array(call.operand(0).shape[call.attr("start") : call.attr("end")], np.int64)


@KERNELS.rule("Size")
def _size(call: Call) -> Array:
    return call.xp.array(call.operand(0).size, np.int64)


@KERNELS.rule("Constant")
def _constant(call: Call) -> Array:
    [name] = call.node.attributes
    if name not in _CONSTANT_TYPES:
        raise Unsupported
    value = np.require(np.asarray(call.attr(name), _CONSTANT_TYPES[name]), requirements=["C", "A"])
    if value.dtype.kind in "OS":
        raise Unsupported
    return call.xp.asarray(value)


@KERNELS.rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Array:
    value = call.attr("value", np.zeros(1, np.float32))
    out = call.out(0, tuple(call.integers(0) or ()), value.dtype)
    out.fill(value.flat[0])
    return out


@KERNELS.rule("Range")
def _range(call: Call) -> Array:
    start, limit, delta = (call.operand(index).item() for index in range(3))
    count = -((start - limit) // delta) if isinstance(delta, int) else (limit - start) / delta
    out = call.out(0, (max(math.ceil(count), 0),), call.operand(0).dtype)
    return filled(call, out, lambda at: start + call.xp.arange(at[0].start, at[0].stop) * delta)
