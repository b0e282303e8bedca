"""From an ONNX model at known sizes to a cost graph with the same names."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.lifetimes import buffers_of, listed, peak_and_outputs
from lowtide.graph.onnx.calls import expanded, runs_in_tiles
from lowtide.graph.onnx.costs import ScratchRule, cost, flops, kernel_cost, scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.liveness import body_peak
from lowtide.graph.onnx.operators import (
    constant_values,
    is_elementwise,
    is_view,
    random_nodes,
    reads,
)
from lowtide.graph.onnx.structure import FreshNames, results_of
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo


class Needs(NamedTuple):
    """What one node takes to run. `working_bytes` are in addition to its inputs and outputs."""

    cost: float
    working_bytes: int
    is_elementwise: bool


def lower(model: OnnxModel, env: ShapeEnv, scratch: ScratchRule = scratch_bytes) -> CostGraph:
    """The top-level graph as sizes and costs. A value of unknown size counts as empty.

    Inputs, weights and whatever follows from weights alone are the cost graph's `inputs`, so the
    nodes that compute only those are left out. What a node needs inside, for its bodies, for
    its function's values or as working space, is one more output, which nobody reads.
    """
    graph = model.ir.graph
    constants = constant_values(model.ir)
    steps = {node: reads(node) for node in graph if not constants.issuperset(results_of(node))}
    computed = dict.fromkeys(value for node in steps for value in results_of(node))
    needed = chain(graph.inputs, *steps.values(), graph.outputs)
    given = [value for value in dict.fromkeys(needed) if value not in computed]

    views = views_of(steps, set(given), set(graph.outputs), env)
    values = {
        _name(value): Value(alias_of=_name(views[value])) if value in views else _sized(value, env)
        for value in chain(given, computed)
    }
    random = random_nodes(model.ir)
    names = FreshNames(graph)
    last_draw: tuple[str, ...] = ()
    nodes = []
    overwrites: dict[str, tuple[str, ...]] = {}
    for node, read in steps.items():
        outputs = _names(results_of(node))
        needs = needs_of(model, node, env, scratch)
        if needs.is_elementwise:
            overwrites |= {_name(v): _names(overwritable(node, v, env)) for v in results_of(node)}
        if inside_bytes := body_peak(node, env, constants, scratch) + needs.working_bytes:
            outputs += (names.like(f"{_name(node)}:scratch"),)
            values[outputs[-1]] = Value(inside_bytes)
        draws = node in random
        nodes.append(
            Node(
                name=_name(node),
                op=node.op_type,
                inputs=_names(read),
                outputs=outputs,
                cost=needs.cost,
                recompute=not draws,
                after=last_draw if draws else (),
            )
        )
        if draws:
            last_draw = (_name(node),)
    forms = {_name(value): env[value].form for value in computed if value in env}
    returned = _names(dict.fromkeys(graph.outputs))
    return CostGraph(_names(given), returned, values, tuple(nodes), forms, overwrites)


def needs_of(
    model: OnnxModel, node: ir.Node, env: ShapeEnv, scratch: ScratchRule = scratch_bytes
) -> Needs:
    """A call has the needs of the nodes that it stands for."""
    if (call := expanded(model, node, env)) is None:
        return Needs(cost(node, env), scratch(node, env), is_elementwise(node))
    constants = constant_values(call.model.ir)
    steps = [each for each in call.model.ir.graph if not constants.issuperset(results_of(each))]
    if runs_in_tiles(steps, results_of(node), env):
        boundary_bytes = sum(_sized(v, env).size_bytes for v in (*reads(node), *results_of(node)))
        work = sum(flops(each, call.env) for each in steps)
        return Needs(kernel_cost(work, boundary_bytes), 0, is_elementwise=True)
    inner = lower(call.model, call.env, scratch)
    inner_bytes, _ = peak_and_outputs(inner, buffers_of(inner, listed(inner)))
    return Needs(sum(each.cost for each in inner.nodes), inner_bytes, is_elementwise=False)


def views_of(
    steps: Iterable[ir.Node], given: set[ir.Value], returned: set[ir.Value], env: ShapeEnv
) -> dict[ir.Value, ir.Value]:
    """Maps each view to the value whose bytes it shares.

    The caller may change a model's output, so one that would share with an input, a weight or
    another output is a copy. So is a sized view of something unsized, or its bytes would vanish.
    """
    views: dict[ir.Value, ir.Value] = {}
    owners: dict[ir.Value, ir.Value] = {}
    spoken_for = given | returned
    for node in filter(is_view, steps):
        source, view = node.inputs[0], node.outputs[0]
        if source is None or not view.name or (view in env and source not in env):
            continue
        owner = owners.get(source, source)
        if view in returned:
            if owner in spoken_for:
                continue
            spoken_for.add(owner)
        views[view], owners[view] = source, owner
    return views


def _sized(value: ir.Value, env: ShapeEnv) -> Value:
    return Value(env[value].nbytes if value in env else 0)


def _name(item: ir.Value | ir.Node) -> str:
    assert item.name, "a loaded model names every node and value"
    return item.name


def _names(values: Iterable[ir.Value]) -> tuple[str, ...]:
    return tuple(map(_name, values))


def overwritable(node: ir.Node, result: ir.Value, env: ShapeEnv) -> list[ir.Value]:
    """The inputs that an elementwise node may write its result over: those laid out as it is.

    Each element is then written on the very bits that it was read from, so any order of the
    elements is safe, a parallel one too. A broadcast input has fewer elements, and is read again.
    """
    if (wanted := _extent(env.get(result))) is None:
        return []
    given = (value for value in dict.fromkeys(node.inputs) if value is not None)
    return [value for value in given if _extent(env.get(value)) == wanted]


def _extent(info: TensorInfo | None) -> tuple[int, int] | None:
    if info is None or info.dtype == ir.DataType.STRING or not info.elements:
        return None
    return info.elements, info.dtype.bitwidth
