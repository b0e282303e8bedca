"""The facts of If, Loop and Scan, from one visit to each of their bodies.

A loop's body is visited at its middle trip, so contents known inside it hold for that trip alone
and never leave it. A carried value that changes shape has no fact after the loop.
"""

from collections.abc import Callable, Mapping
from itertools import chain, repeat

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.facts import Fact
from lowtide.graph.onnx.operators import is_guard
from lowtide.graph.onnx.schemas import Known, Operator

Visit = Callable[[ir.Graph, Known], Known]
"""Gives a body's outputs for its inputs, and records the facts within."""

SCAN_WITHOUT_BATCH_OPSET = 9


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
    going = Fact(ir.DataType.BOOL, (), np.array(True))
    starts = len(inputs) < 2 or node.inputs[1] is None or bool(_scalar(inputs[1]))
    counted = starts and _is_invariant(body.outputs[0], body)
    trip = Fact(ir.DataType.INT64, (), middle if counted else None)
    again, *results = visit(body, [trip, going, *map(_without_data, carried)])
    trips = max(most_trips, 0) if most_trips is not None and counted and _scalar(again) else None
    finals = list(map(_common, carried, results))
    return finals + [_stacked(fact, trips, 0) for fact in results[len(carried) :]]


def _scan(_: ir.Node, operator: Operator, inputs: Known, visit: Visit) -> Known:
    if operator.version < SCAN_WITHOUT_BATCH_OPSET:
        return ()
    split = len(inputs) - operator.attributes["num_scan_inputs"].as_int()
    carried = inputs[:split]
    scanned = list(zip(inputs[split:], _axes(operator, "scan_input_axes"), strict=False))
    trips = next((fact.shape[axis] for fact, axis in scanned if fact), None)
    elements = [fact and _middle_element(fact, axis) for fact, axis in scanned]
    body = operator.attributes["body"].as_graph()
    results = visit(body, [*map(_without_data, carried), *elements])
    stacks = map(_stacked, results[split:], repeat(trips), _axes(operator, "scan_output_axes"))
    return [*map(_common, carried, results), *stacks]


RULES: Mapping[str, Callable[[ir.Node, Operator, Known, Visit], Known]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}


def _axes(operator: Operator, name: str) -> "chain[int]":
    given = operator.attributes.get(name)
    return chain(given.as_ints() if given else (), repeat(0))


def _scalar(fact: Fact | None) -> int | None:
    if fact is None or fact.data is None or fact.elements != 1:
        return None
    return int(fact.data.item())


def _without_data(fact: Fact | None) -> Fact | None:
    return fact and Fact(fact.dtype, fact.shape)


def _common(a: Fact | None, b: Fact | None) -> Fact | None:
    return _without_data(a) if a and b and (a.dtype, a.shape) == (b.dtype, b.shape) else None


def _middle_element(fact: Fact, axis: int) -> Fact:
    shape = list(fact.shape)
    length = shape.pop(axis)
    if fact.data is None or length == 0:
        return Fact(fact.dtype, tuple(shape))
    return Fact(fact.dtype, tuple(shape), np.asarray(fact.data.take(length // 2, axis)))


def _stacked(fact: Fact | None, trips: int | None, axis: int) -> Fact | None:
    if fact is None or trips is None:
        return None
    axis %= fact.rank + 1
    return Fact(fact.dtype, (*fact.shape[:axis], trips, *fact.shape[axis:]))


def _is_invariant(condition: ir.Value, body: ir.Graph) -> bool:
    """Whether a body's condition is only handed on, or comes from a constant or from outside."""
    while (node := condition.producer()) is not None and node.graph is body:
        if node.op_type != "Identity" or node.inputs[0] is None:
            return node.op_type == "Constant"
        condition = node.inputs[0]
    return True
