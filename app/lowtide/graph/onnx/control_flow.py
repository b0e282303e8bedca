"""If, Loop and Scan: the roles of their operands, their trip counts and their shapes.

Shape inference visits each body once. A loop's body is visited at its middle trip, so the contents
known inside it hold for that trip alone and never leave it. A carried value that changes shape has
no shape after the loop.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_guard, is_operator
from lowtide.graph.onnx.schemas import Known, Operator
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo

Visit = Callable[[ir.Graph, Known], Known]
"""Gives a body's outputs for its inputs, and records the shapes within."""

SCAN_WITHOUT_BATCH_OPSET = 9


@dataclass(frozen=True)
class Roles:
    """The part that each input and output of a Loop or a Scan plays."""

    every_trip: Sequence[ir.Value | None]
    """Node inputs that are read again on each trip: the trip count, the scanned tensors."""
    carried: Sequence[ir.Value]
    """Body inputs that one trip hands to the next."""
    slices: Sequence[ir.Value]
    """Body inputs that are windows on a scanned tensor."""
    finals: Sequence[ir.Value]
    """Node outputs that are the carried values after the last trip."""
    stacked: Sequence[ir.Value]
    """Node outputs that each trip adds a row to."""


def is_loop(node: ir.Node) -> bool:
    """Whether it is a Loop or a Scan. Scan's first version, which has a batch axis, is neither."""
    if not is_operator(node, "Loop", "Scan") or not bodies(node):
        return False
    return node.op_type == "Loop" or len(node.inputs) == len(bodies(node)[0].inputs)


def roles(node: ir.Node, body: ir.Graph) -> Roles:
    """An unfamiliar operator may read and write anything of its own on any trip."""
    inputs, outputs, formal = list(node.inputs), list(node.outputs), list(body.inputs)
    if is_operator(node, "Loop"):
        count = len(formal[2:])
        return Roles(inputs[:1], formal[1:], [], outputs[:count], outputs[count:])
    if is_operator(node, "Scan"):
        scanned = node.attributes.get_int("num_scan_inputs", 1)
        count = len(formal) - scanned
        return Roles(
            inputs[-scanned:], formal[:count], formal[count:], outputs[:count], outputs[count:]
        )
    return Roles(inputs, formal, [], [], outputs)


def scan_settings(attributes: Mapping[str, ir.Attr], name: str) -> Iterator[int]:
    """A Scan's axis or direction for each scanned value, and then the default without end."""
    given = attributes.get(name)
    return chain((given and given.value) or (), repeat(0))


def trips(node: ir.Node, body: ir.Graph, env: ShapeEnv) -> int:
    """How often the body runs; once if nothing tells."""
    parts = roles(node, body)
    source = next(iter(parts.every_trip), None)
    driver = None if source is None else env.get(source)
    if node.op_type == "Scan" and driver and driver.rank:
        return driver.shape[next(scan_settings(node.attributes, "scan_input_axes")) % driver.rank]
    if node.op_type != "Loop":
        return 1
    for value in parts.stacked:
        if (info := env.get(value)) and info.rank:
            return info.shape[0]
    limit = _scalar(driver)
    # Exporters write a while loop as a for loop to the largest integer.
    return max(0, limit) if limit is not None and limit < 2**31 - 1 else 1


def trip_inputs(node: ir.Node, body: ir.Graph, env: ShapeEnv, trip: int) -> ShapeEnv:
    """The body's inputs whose contents are known and change from trip to trip, at this one."""
    parts = roles(node, body)
    if node.op_type == "Loop":
        return {body.inputs[0]: TensorInfo(ir.DataType.INT64, (), np.array(trip, np.int64))}
    axes = scan_settings(node.attributes, "scan_input_axes")
    return {
        window: _element(info, axis, trip)
        for window, source, axis in zip(parts.slices, parts.every_trip, axes, strict=False)
        if source and (info := env.get(source)) and info.data is not None
    }


def _if(node: ir.Node, operator: Operator, inputs: Known, visit: Visit) -> Known:
    then, condition = visit(operator.attributes["then_branch"].as_graph(), ()), _scalar(inputs[0])
    if condition and node.inputs[0] and is_guard(node.inputs[0].producer()):
        return then
    otherwise = visit(operator.attributes["else_branch"].as_graph(), ())
    if condition is None:
        return list(map(_common, then, otherwise))
    return then if condition else otherwise


def _loop(node: ir.Node, operator: Operator, inputs: Known, visit: Visit) -> Known:
    body = operator.attributes["body"].as_graph()
    most_trips, carried = _scalar(inputs[0]), inputs[2:]
    middle = None if most_trips is None else np.array(max(most_trips, 0) // 2, np.int64)
    going = TensorInfo(ir.DataType.BOOL, (), np.array(True))
    starts = len(inputs) < 2 or node.inputs[1] is None or bool(_scalar(inputs[1]))
    counted = starts and _is_invariant(body.outputs[0], body)
    trip = TensorInfo(ir.DataType.INT64, (), middle if counted else None)
    again, *results = visit(body, [trip, going, *map(_without_data, carried)])
    trips = max(most_trips, 0) if most_trips is not None and counted and _scalar(again) else None
    finals = list(map(_common, carried, results))
    return finals + [_stacked(info, trips, 0) for info in results[len(carried) :]]


def _scan(_: ir.Node, operator: Operator, inputs: Known, visit: Visit) -> Known:
    if operator.version < SCAN_WITHOUT_BATCH_OPSET:
        return ()
    split = len(inputs) - operator.attributes["num_scan_inputs"].as_int()
    carried, axes = inputs[:split], partial(scan_settings, operator.attributes)
    scanned = list(zip(inputs[split:], axes("scan_input_axes"), strict=False))
    trips = next((info.shape[axis] for info, axis in scanned if info), None)
    elements = [info and _element(info, axis, info.shape[axis] // 2) for info, axis in scanned]
    body = operator.attributes["body"].as_graph()
    results = visit(body, [*map(_without_data, carried), *elements])
    stacks = map(_stacked, results[split:], repeat(trips), axes("scan_output_axes"))
    return [*map(_common, carried, results), *stacks]


RULES: Mapping[str, Callable[[ir.Node, Operator, Known, Visit], Known]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}


def _scalar(info: TensorInfo | None) -> int | None:
    if info is None or info.data is None or info.elements != 1:
        return None
    return int(info.data.item())


def _without_data(info: TensorInfo | None) -> TensorInfo | None:
    return info and TensorInfo(info.dtype, info.shape)


def _common(a: TensorInfo | None, b: TensorInfo | None) -> TensorInfo | None:
    return _without_data(a) if a and b and (a.dtype, a.shape) == (b.dtype, b.shape) else None


def _element(info: TensorInfo, axis: int, index: int) -> TensorInfo:
    shape = list(info.shape)
    length = shape.pop(axis)
    if info.data is None or index >= length:
        return TensorInfo(info.dtype, tuple(shape))
    return TensorInfo(info.dtype, tuple(shape), np.asarray(info.data.take(index, axis)))


def _stacked(info: TensorInfo | None, trips: int | None, axis: int) -> TensorInfo | None:
    if info is None or trips is None:
        return None
    axis %= info.rank + 1
    return TensorInfo(info.dtype, (*info.shape[:axis], trips, *info.shape[axis:]))


def _is_invariant(condition: ir.Value, body: ir.Graph) -> bool:
    """Whether a body's condition is only handed on, or comes from a constant or from outside."""
    while (node := condition.producer()) is not None and node.graph is body:
        if node.op_type != "Identity" or node.inputs[0] is None:
            return node.op_type == "Constant"
        condition = node.inputs[0]
    return True
