"""Finds the nodes whose absolute error matters, which no run at one size can vouch for.

fp16 has 11 bits: it can't tell position 2049 from 2048, and an angle near 1000 is off by up to a
quarter of a radian.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set

import onnx_ir as ir

from lowtide.graph.onnx.control_flow import roles
from lowtide.graph.onnx.operators import is_branch, is_elementwise, is_operator
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.precision.operators import Need, need_of

_PERIODIC = ("Cos", "Sin", "Tan")
_BOUNDED = ("Cos", "Erf", "HardSigmoid", "Sigmoid", "Sign", "Sin", "Softmax", "Softsign", "Tanh")
_MOST_EXACT_BITS = 8
"""fp16 holds every integer of a type this narrow, such as a pixel or a quantized weight."""

_Edges = Mapping[ir.Value, list[ir.Value]]


def exact_nodes(model: ir.Model, env: ShapeEnv, constants: Set[ir.Value]) -> set[ir.Node]:
    """Those that make or read a position, and those that an angle is computed by."""
    nodes = list(model.graph.all_nodes())
    forwards, backwards = defaultdict(list), defaultdict(list)
    for source, target in (pair for node in nodes for pair in _handed(node)):
        forwards[source].append(target)
        backwards[target].append(source)
    positions = _positions(nodes, env, constants, forwards)
    exact = positions | _angles(nodes, env, backwards)
    return {n for n in nodes if positions.intersection(n.inputs) or exact.intersection(n.outputs)}


def _positions(
    nodes: list[ir.Node], env: ShapeEnv, constants: Set[ir.Value], handed: _Edges
) -> set[ir.Value]:
    """Counts and sizes as floats, what follows from them, and data that they are added to.

    Data that is only scaled by a size is no position. Nor is a weighted sum, or else a network
    whose inputs are integers would be positions throughout.
    """
    pure = {value for node in nodes if _counts(node, env) for value in node.outputs}

    def is_pure(node: ir.Node) -> bool:
        is_mixed = any(v not in pure and v not in constants for v in _floats(node.inputs, env))
        return not is_mixed and not _sums_products(node, env)

    def results(value: ir.Value, keeps: Callable[[ir.Node], bool]) -> Iterator[ir.Value]:
        yield from handed.get(value, ())
        for node in value.consumers():
            if not is_operator(node, *_BOUNDED) and not bodies(node) and keeps(node):
                yield from _floats(node.outputs, env)

    def shifts(node: ir.Node) -> bool:
        if is_operator(node, "Mul", "Div"):
            return not constants.isdisjoint(node.inputs)
        return is_elementwise(node) or need_of(node) is Need.MOVE

    _grow(pure, lambda value: results(value, is_pure))
    return _grow(set(pure), lambda value: results(value, shifts))


def _angles(nodes: list[ir.Node], env: ShapeEnv, handed: _Edges) -> set[ir.Value]:
    def sources(value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        operands = node.inputs if node and not bodies(node) else ()
        return _floats([*operands, *handed.get(value, ())], env)

    periodic = (node for node in nodes if is_operator(node, *_PERIODIC))
    return _grow({value for node in periodic for value in _floats(node.inputs, env)}, sources)


def _counts(node: ir.Node, env: ShapeEnv) -> bool:
    if not is_operator(node, "Cast", "CastLike"):
        return is_operator(node, "CumSum", "Range") and bool(_floats(node.outputs, env))
    dtype = _dtype(node.inputs[0], env)
    is_count = dtype is None or (dtype.is_integer() and dtype.bitwidth > _MOST_EXACT_BITS)
    return is_count and bool(_floats(node.outputs, env))


def _sums_products(node: ir.Node, env: ShapeEnv) -> bool:
    """An outer product sums nothing."""
    if need_of(node) is not Need.HALF:
        return False
    result, *factors = (env.get(v) for v in (node.outputs[0], *node.inputs[:2]) if v)
    return result is None or result.elements < math.prod(f.elements for f in factors if f)


def _handed(node: ir.Node) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Values that pass into or out of a body, and what they become."""
    for body in bodies(node):
        pairs = [*zip(reversed(body.outputs), reversed(node.outputs), strict=False)]
        if not is_branch(node):
            pairs += zip(body.outputs, roles(node, body).carried, strict=False)
            given = zip(reversed(node.inputs), reversed(body.inputs), strict=False)
            pairs += ((source, target) for source, target in given if source)
        yield from pairs


def _grow(
    found: set[ir.Value], following: Callable[[ir.Value], Iterable[ir.Value]]
) -> set[ir.Value]:
    pending = list(found)
    while pending:
        new = set(following(pending.pop())) - found
        found |= new
        pending += new
    return found


def _floats(values: Iterable[ir.Value | None], env: ShapeEnv) -> list[ir.Value]:
    """With those of unknown type."""
    typed = ((value, _dtype(value, env)) for value in values if value)
    return [value for value, dtype in typed if dtype is None or dtype.is_floating_point()]


def _dtype(value: ir.Value | None, env: ShapeEnv) -> ir.DataType | None:
    if value is None:
        return None
    return env[value].dtype if value in env else value.dtype
