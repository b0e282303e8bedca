"""The arithmetic that graphs do on shapes, on arrays of symbolic sizes."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.folding import RULES as FOLDS
from lowtide.graph.onnx.symbolic.dims import Dim, Undecided, floor_div
from lowtide.graph.onnx.symbolic.rules import EXACT_IN_FLOAT
from lowtide.graph.onnx.symbolic.solver import Solver
from lowtide.graph.onnx.symbolic.tensors import Call, mapped, packed
from lowtide.graph.onnx.tensor_info import Array
from lowtide.graph.onnx.traits import Trait

_LARGEST = {
    ir.DataType.BOOL: None,
    ir.DataType.FLOAT: EXACT_IN_FLOAT,
    ir.DataType.INT32: (1 << 31) - 1,
    ir.DataType.INT64: None,
}
"""The types that are followed, each with the largest integer that it is sure to hold."""


def contents_of(call: Call, dtype: ir.DataType, shape: tuple[int, ...]) -> Array:
    """Of the node's first output, which has that type and shape. Raises Undecided if unknown."""
    if dtype not in _LARGEST or (rule := _RULES.get(call.node.op_type)) is None:
        raise Undecided
    entries = np.asarray(rule(call), object)
    is_moved = call.node.op_type in Trait.VIEW.op_types
    entries = entries.reshape(shape) if is_moved else np.broadcast_to(entries, shape)
    if dtype == ir.DataType.BOOL:
        entries = mapped(lambda entry: not call.solver.equal(entry, 0), entries)
    if (largest := _LARGEST[dtype]) is not None:
        at_least = call.solver.at_least
        if not all(at_least(largest, e) and at_least(e, -largest) for e in entries.flat):
            raise Undecided
    return packed(entries, dtype)


def _elementwise(function: Callable[..., Any]) -> Callable[[Call], Array]:
    """`function` takes the solver, and one element of each of two operands."""
    return lambda call: reduce(
        partial(mapped, partial(function, call.solver)), map(call.dims, call.positions)
    )


def _arithmetic(function: Callable[[Dim, Dim], Dim]) -> Callable[[Call], Array]:
    return _elementwise(lambda _, a, b: function(a, b))


def _moved(call: Call) -> Any:
    """The first input's entries, picked out by the other inputs."""
    attributes = {name: call.attr(name) for name in call.node.attributes}
    settings = (
        np.reshape(call.integers(at), call.contents(at).shape) if call.has(at) else None
        for at in range(1, len(call.inputs))
    )
    return FOLDS[call.node.op_type](attributes, call.dims(0), *settings)


def _quotient(solver: Solver, a: Dim, b: Dim) -> Dim:
    """Only here does rounding towards zero mean rounding down."""
    if not (solver.at_least(a, 0) and solver.at_least(b, 1)):
        raise Undecided
    return floor_div(a, b)


def _divide(call: Call) -> Array:
    if (tensor := call.inputs[0]) is None or not tensor.dtype.is_integer():
        raise Undecided
    return _elementwise(_quotient)(call)


def _product(call: Call) -> Dim:
    if len(call.shape()) != 1 or call.attr("noop_with_empty_axes"):
        raise Undecided
    return math.prod(call.entries(0))


_RULES: Mapping[str, Callable[[Call], Any]] = {
    **dict.fromkeys(
        (*Trait.VIEW.op_types, "Cast", "Ceil", "Expand", "Floor"), lambda call: call.dims(0)
    ),
    **dict.fromkeys(("Gather", "Slice", "Transpose"), _moved),
    "Add": _arithmetic(operator.add),
    "Concat": lambda call: np.concatenate([*map(call.dims, call.positions)], call.attr("axis")),
    "Div": _divide,
    "Equal": _elementwise(Solver.equal),
    "Greater": _elementwise(lambda solver, a, b: solver.at_least(a, b + 1)),
    "GreaterOrEqual": _elementwise(Solver.at_least),
    "Less": _elementwise(lambda solver, a, b: solver.at_least(b, a + 1)),
    "LessOrEqual": _elementwise(lambda solver, a, b: solver.at_least(b, a)),
    "Max": _elementwise(Solver.maximum),
    "Min": _elementwise(Solver.minimum),
    "Mod": _elementwise(lambda solver, a, b: a - b * _quotient(solver, a, b)),
    "Mul": _arithmetic(operator.mul),
    "Neg": lambda call: mapped(operator.neg, call.dims(0)),
    "ReduceProd": _product,
    "Shape": lambda call: call.shape()[call.attr("start") : call.attr("end")],
    "Size": lambda call: math.prod(call.shape()),
    "Sub": _arithmetic(operator.sub),
    "Where": lambda call: np.where(
        np.reshape(call.integers(0), call.contents(0).shape), call.dims(1), call.dims(2)
    ),
}
