"""What can be proven of the results of If, Loop and Scan."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat

import onnx_ir as ir

from lowtide.graph.onnx.control_flow import SCAN_WITHOUT_BATCH_OPSET, scan_settings
from lowtide.graph.onnx.operators import before_identities, is_operator
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.symbolic.dims import Dim
from lowtide.graph.onnx.symbolic.tensors import Call, Partial, SymbolicTensor

Shapes = Sequence[Partial | None]
Tensors = Sequence[SymbolicTensor | None]

Visit = Callable[[ir.Graph, Shapes], Tensors]
"""Gives a body's outputs for its inputs, and records the shapes within."""

_MOST_VISITS = 4
"""Of a loop's body, less one for each body around it, since nested loops multiply them."""


def shapes_of(call: Call, visit: Visit, depth: int) -> Shapes:
    node = call.node
    with suppress(LookupError, TypeError, ValueError):  # The node does not fit its bodies.
        if is_operator(node, "If"):
            return _if(call, visit)
        if is_operator(node, "Loop"):
            return _loop(call, visit, depth)
        if is_operator(node, "Scan") and call.operator.version >= SCAN_WITHOUT_BATCH_OPSET:
            return _scan(call, visit, depth)
    for body in bodies(node):
        visit(body, ())
    return ()


def _if(call: Call, visit: Visit) -> Shapes:
    then, otherwise = (_shapes(visit(call.attr(f"{b}_branch"), ())) for b in ("then", "else"))
    if (condition := _scalar(call.inputs[0])) is None:
        return list(map(_join, then, otherwise))
    return then if condition else otherwise


def _loop(call: Call, visit: Visit, depth: int) -> Shapes:
    """A loop that may make no trip stacks nothing, and what it then gives has no certain rank."""
    body, limit, start = call.attr("body"), *[*call.inputs, None, None][:2]
    counters = [_declared_counter(value) for value in body.inputs[:2]]
    carried, results = _fixed_point(
        lambda state: visit(body, [*counters, *state])[1:], _shapes(call.inputs[2:]), depth
    )
    trips = _scalar(limit)
    if not trips or trips < 0 or (call.has(1) and not _scalar(start)):
        return carried
    goes_on = _never_breaks(call, body)
    stacks = (_stacked(each, trips if goes_on else None, 0) for each in results[len(carried) :])
    return [*carried, *stacks]


def _scan(call: Call, visit: Visit, depth: int) -> Shapes:
    split = len(call.inputs) - call.attr("num_scan_inputs")
    axes = partial(scan_settings, call.node.attributes)
    scanned = list(zip(_shapes(call.inputs[split:]), axes("scan_input_axes"), strict=False))
    trips = next((shape[axis] for shape, axis in scanned if shape), None)
    rows = [shape and _without(shape, axis) for shape, axis in scanned]
    carried, results = _fixed_point(
        lambda state: visit(call.attr("body"), [*state, *rows]), _shapes(call.inputs[:split]), depth
    )
    return [*carried, *map(_stacked, results[split:], repeat(trips), axes("scan_output_axes"))]


def _fixed_point(
    trip: Callable[[Shapes], Tensors], initial: Shapes, depth: int
) -> tuple[Shapes, Tensors]:
    """Shapes that the carried values have before and after every trip, and a trip's results."""
    state = initial
    for _ in range(max(_MOST_VISITS - depth, 1) - 1):
        results = trip(state)
        if (widened := list(map(_join, state, _shapes(results)))) == state:
            return state, results
        state = widened
    return [None] * len(state), trip([None] * len(state))


def _shapes(tensors: Tensors) -> Shapes:
    return [list(tensor.shape) if tensor else None for tensor in tensors]


def _join(a: Partial | None, b: Partial | None) -> Partial | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return [one if one == other else None for one, other in zip(a, b, strict=True)]


def _without(shape: Partial, axis: int) -> Partial:
    return [size for at, size in enumerate(shape) if at != axis % len(shape)]


def _stacked(row: SymbolicTensor | None, trips: Dim | None, axis: int) -> Partial | None:
    """A symbolic size of a row may be that of one trip alone."""
    if row is None:
        return None
    is_made = isinstance(trips, int) and trips > 0
    shape = [size if is_made and isinstance(size, int) else None for size in row.shape]
    axis %= len(shape) + 1
    return [*shape[:axis], trips, *shape[axis:]]


def _scalar(tensor: SymbolicTensor | None) -> int | None:
    data = tensor.data if tensor else None
    return int(data.item()) if data is not None and data.size == 1 else None


def _declared_counter(value: ir.Value) -> Partial | None:
    """onnxruntime gives the trip's number and the condition the rank that the body declares."""
    return [1] * len(value.shape) if value.shape is not None and len(value.shape) < 2 else None


def _never_breaks(call: Call, body: ir.Graph) -> bool:
    condition = before_identities(body.outputs[0])
    return condition is body.inputs[1] or bool(_scalar(call.lookup(condition)))
