"""Sequences, which are lists, and optional values, which are None or what they hold.

The executor copies a list's items out of the arena when it stores the list.
"""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lowtide.runtime.kernels.call import KERNELS, Array, Call
from lowtide.runtime.kernels.layout import concatenated, parts_of
from lowtide.runtime.kernels.tiles import along

_Sequence = tuple[list[Array]]
"""One result. A bare list would be taken for several."""


@KERNELS.rule("SequenceConstruct", "SequenceEmpty")
def _construct(call: Call) -> _Sequence:
    return (list(call.inputs),)


@KERNELS.rule("SequenceInsert")
def _insert(call: Call) -> _Sequence:
    items = list(call.operand(0))
    [at] = call.integers(2) or [len(items)]
    if abs(at) > len(items):
        raise IndexError(f"position {at} is outside its {len(items)} items")
    items.insert(at, call.operand(1))
    return (items,)


@KERNELS.rule("SequenceErase")
def _erase(call: Call) -> _Sequence:
    items, [at] = list(call.operand(0)), call.integers(1) or [-1]
    del items[at]
    return (items,)


@KERNELS.rule("SequenceAt")
def _at(call: Call) -> Array:
    return call.operand(0)[call.operand(1).item()]


@KERNELS.rule("SequenceLength")
def _length(call: Call) -> Array:
    return call.xp.array(len(call.operand(0)), np.int64)


@KERNELS.rule("SplitToSequence")
def _split(call: Call) -> _Sequence:
    x, axis, split = call.operand(0), call.axis(0), call.optional(1)
    length, sizes = x.shape[axis], call.integers(1)
    if sizes is None and not call.attr("keepdims", 1):
        return ([x[(*along(axis, at), ...)] for at in range(length)],)
    if split is None or split.ndim == 0:
        [size] = sizes or [1]
        sizes = [min(size, length - start) for start in range(0, length, size)]
    if sizes is None or sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"parts of {sizes} don't add up to {length}")
    return (parts_of(x, axis, sizes),)


@KERNELS.rule("ConcatFromSequence")
def _concat(call: Call) -> Array:
    items, axis = call.operand(0), call.attr("axis")
    if call.attr("new_axis"):
        items = [call.xp.expand_dims(item, axis) for item in items]
    return concatenated(call, items, normalize_axis_index(axis, items[0].ndim))


@KERNELS.rule("Optional")
def _optional(call: Call) -> tuple[Array | None]:
    return (call.optional(0),)


@KERNELS.rule("OptionalGetElement")
def _element(call: Call) -> tuple[Array]:
    if call.operand(0) is None:
        raise ValueError("its input holds nothing")
    return (call.operand(0),)


@KERNELS.rule("OptionalHasElement")
def _has_element(call: Call) -> Array:
    return call.xp.array(call.optional(0) is not None)
