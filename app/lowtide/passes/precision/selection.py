"""Selects the nodes that compute in fp16.

Products go first, and their neighbours follow unless a value is out of range or its absolute error
matters. No run at one size can show the latter: with 11 bits, fp16 can't tell position 2049 from
2048, and an angle near 1000 is off by up to a quarter of a radian. So positions and angles are
found from the graph.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto

import onnx_ir as ir

from lowtide.graph.onnx.control_flow import roles
from lowtide.graph.onnx.operators import (
    all_nodes,
    constant_values,
    draws_numbers,
    is_branch,
    is_elementwise,
    is_operator,
    is_standard,
)
from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.precision.ranges import LARGEST, SMALLEST, magnitude
from lowtide.solvers.walks import reachable


class Need(Enum):
    """Whether an operator gains from fp16, needs fp32, or follows its inputs."""

    HALF = auto()
    """Products, which hold the weights."""
    FOLLOW = auto()
    """In fp16 if an input is."""
    MOVE = auto()
    """Changes no number, so it is also in fp16 if all its readers are."""
    FULL = auto()
    """Sensitive: softmax, normalisations, losses, and all that the table leaves out."""
    STATISTIC = auto()
    """Sensitive, and so is the arithmetic that reads its result, as in a written-out norm."""


_NEEDS: Mapping[str, Need] = {
    **dict.fromkeys((*Trait.ELEMENTWISE.op_types, "AveragePool", "MaxPool", "Resize"), Need.FOLLOW),
    **dict.fromkeys((*Trait.VIEW.op_types, *Trait.DATA_MOVEMENT.op_types, "Dropout"), Need.MOVE),
    **dict.fromkeys(("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"), Need.HALF),
    **dict.fromkeys(("Cast", "Ceil", "Cos", "Floor", "Mod", "Round", "Sin", "Tan"), Need.FULL),
    **dict.fromkeys(("Cosh", "Sinh", "Softplus"), Need.FULL),
    **dict.fromkeys(("Exp", "Log", "Pow", "Reciprocal", "Sqrt"), Need.STATISTIC),
    **dict.fromkeys(Trait.REDUCTION.op_types, Need.STATISTIC),
}


def need_of(node: ir.Node) -> Need:
    if not is_standard(node) or draws_numbers(node):
        return Need.FULL
    is_square = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
    return Need.STATISTIC if is_square else _NEEDS.get(node.op_type, Need.FULL)


def float_operands(node: ir.Node, env: ShapeEnv, opset: int) -> tuple[list[int], list[ir.Value]]:
    """The positions of the inputs that change type together, and the outputs that change too.

    There are none if those are not all fp32, or if the operator has no fp16 form.
    """
    if (schema := find_schema("", node.op_type, opset)) is None or not schema.inputs:
        return [], []
    kind = schema.inputs[1 if node.op_type == "Where" else 0].type_str
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    inputs = {
        position: value
        for position, value in enumerate(node.inputs)
        if value and schema.inputs[min(position, len(schema.inputs) - 1)].type_str == kind
    }
    outputs = [
        value
        for position, value in enumerate(node.outputs)
        if schema.outputs[min(position, len(schema.outputs) - 1)].type_str == kind
    ]
    are_full = all(is_full(value, env) for value in inputs.values())
    converts = are_full and "tensor(float16)" in allowed.get(kind, ())
    return (list(inputs), outputs) if converts else ([], [])


def is_full(value: ir.Value, env: ShapeEnv) -> bool:
    return value in env and env[value].dtype == ir.DataType.FLOAT


_PERIODIC = ("Cos", "Sin", "Tan")
_BOUNDED = ("Cos", "Erf", "HardSigmoid", "Sigmoid", "Sign", "Sin", "Softmax", "Softsign", "Tanh")
_MOST_EXACT_BITS = 8
"""fp16 holds every integer of a type this narrow, such as a pixel or a quantized weight."""


_Edges = Mapping[ir.Value, list[ir.Value]]


def plain_casts(model: ir.Model, env: ShapeEnv) -> None:
    """Turns each CastLike into a Cast, whose type can't change, and drops casts that do nothing."""
    for node in filter(is_standard, all_nodes(model)):
        if node.op_type == "CastLike" and (like := node.inputs[1]) is not None and like in env:
            node.op_type = "Cast"
            node.resize_inputs(1)
            node.attributes["to"] = ir.AttrInt64("to", int(env[like].dtype))
        operands = (*node.inputs, *node.outputs)
        if node.op_type == "Cast" and all(value and is_full(value, env) for value in operands):
            node.op_type = "Identity"
            node.attributes.clear()


def half_nodes(model: ir.Model, env: ShapeEnv, misfits: Set[str], masters: Set[str]) -> list[str]:
    """The names of the nodes to compute in fp16, in the order in which they run.

    `misfits` are the values that a run found out of range, and `masters` the trained weights.
    """
    nodes = list(model.graph.all_nodes())
    constants = constant_values(model)
    exact = _exact_nodes(model, env, constants)
    selection = _Selection(env, model.opset_imports.get("", 1), constants, masters, exact)
    for node in nodes:
        selection.follow_inputs(node, misfits)
    for node in reversed(nodes):
        selection.follow_readers(node)
    return [node.name or "" for node in nodes if node in selection.nodes]


@dataclass
class _Selection:
    """Grows in two sweeps: forwards from the products, then backwards through data movement."""

    env: ShapeEnv
    opset: int
    constants: Set[ir.Value]
    masters: Set[str]
    exact: Set[ir.Node]
    nodes: set[ir.Node] = field(default_factory=set)
    _free: set[ir.Node] = field(default_factory=set)
    """Those that could be in fp16, and have no input that is."""
    _halves: set[ir.Value] = field(default_factory=set)
    _statistics: set[ir.Value] = field(default_factory=set)
    _huge: set[ir.Value] = field(default_factory=set)
    """Made from a constant such as a mask's -1e9, whether or not the sample shows it."""

    def follow_inputs(self, node: ir.Node, misfits: Set[str]) -> None:
        need = need_of(node)
        if need is Need.STATISTIC:
            self._statistics.update(node.outputs)
        if need in (Need.FULL, Need.STATISTIC):
            return
        positions, results = float_operands(node, self.env, self.opset)
        operands = [value for at, value in enumerate(node.inputs) if at in positions and value]
        tensors = map(ir.convenience.get_const_tensor, operands)
        magnitudes = [magnitude(tensor.numpy()) for tensor in tensors if tensor]
        if max(magnitudes, default=0) > LARGEST or not self._huge.isdisjoint(operands):
            if need is not Need.HALF and node.op_type != "Clip":
                self._huge.update(results)
            return
        if need is not Need.HALF and not self._statistics.isdisjoint(operands):
            if all(v in self._statistics or v in self.constants for v in operands):
                self._statistics.update(results)
            return
        is_tiny = any(0 < each < SMALLEST for each in magnitudes)
        is_misfit = any(name_of(v) in misfits for v in (*operands, *results))
        if not operands or is_tiny or is_misfit or node in self.exact:
            return
        if need is Need.HALF or self._follows(node, operands, results):
            self.nodes.add(node)
            self._halves.update(results)
        elif need is Need.MOVE or node.outputs[0] in self.constants:
            self._free.add(node)

    def follow_readers(self, node: ir.Node) -> None:
        """Selects a node whose readers are all selected, so a weight can be stored in fp16."""
        readers = {reader for value in node.outputs for reader, _ in value.uses()}
        readers = {reader for reader in readers if reader.op_type != "Shape"}
        is_returned = any(value.is_graph_output() for value in node.outputs)
        if node in self._free and readers and readers <= self.nodes and not is_returned:
            self.nodes.add(node)

    def _follows(self, node: ir.Node, operands: list[ir.Value], results: list[ir.Value]) -> bool:
        """What a graph returns is in fp32 anyway. That keeps sums and weight updates exact."""
        if any(value.is_graph_output() for value in (*operands, *results)):
            return False
        table = operands[0]
        is_stored = table.is_initializer() and not table.is_graph_input()
        if node.op_type == "Gather" and is_stored and table.name not in self.masters:
            return True
        return not self._halves.isdisjoint(operands)


def _exact_nodes(model: ir.Model, env: ShapeEnv, constants: Set[ir.Value]) -> set[ir.Node]:
    """The nodes that must stay in fp32: those that make or read a position, or compute an angle."""
    nodes = list(model.graph.all_nodes())
    forwards, backwards = defaultdict(list), defaultdict(list)
    for source, target in (pair for node in nodes for pair in _body_edges(node)):
        forwards[source].append(target)
        backwards[target].append(source)
    positions = _positions(nodes, env, constants, forwards)
    exact = positions | _angles(nodes, env, backwards)
    return {n for n in nodes if positions.intersection(n.inputs) or exact.intersection(n.outputs)}


def _positions(
    nodes: list[ir.Node], env: ShapeEnv, constants: Set[ir.Value], body_edges: _Edges
) -> set[ir.Value]:
    """Counts and sizes as floats, what follows from them, and data that they are added to.

    Data that is only scaled by a size is no position. Nor is a weighted sum, or else a network
    whose inputs are integers would be positions throughout.
    """
    pure = {value for node in nodes if _makes_count(node, env) for value in node.outputs}

    def is_pure(node: ir.Node) -> bool:
        is_mixed = any(v not in pure and v not in constants for v in _floats(node.inputs, env))
        return not is_mixed and not _sums_products(node, env)

    def results(value: ir.Value, keeps: Callable[[ir.Node], bool]) -> Iterator[ir.Value]:
        yield from body_edges.get(value, ())
        for node in value.consumers():
            if not is_operator(node, *_BOUNDED) and not bodies(node) and keeps(node):
                yield from _floats(node.outputs, env)

    def shifts(node: ir.Node) -> bool:
        if is_operator(node, "Mul", "Div"):
            return not constants.isdisjoint(node.inputs)
        return is_elementwise(node) or need_of(node) is Need.MOVE

    for reached in reachable(list(pure), lambda value: results(value, is_pure)):
        pure.add(reached)  # One at a time, since `is_pure` looks at those found so far.
    return set(reachable(pure, lambda value: results(value, shifts)))


def _angles(nodes: list[ir.Node], env: ShapeEnv, body_edges: _Edges) -> set[ir.Value]:
    def sources(value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        operands = node.inputs if node and not bodies(node) else ()
        return _floats([*operands, *body_edges.get(value, ())], env)

    periodic = (node for node in nodes if is_operator(node, *_PERIODIC))
    return set(reachable((v for node in periodic for v in _floats(node.inputs, env)), sources))


def _makes_count(node: ir.Node, env: ShapeEnv) -> bool:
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


def _body_edges(node: ir.Node) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Pairs each value that passes into or out of a body with the value that it becomes."""
    for body in bodies(node):
        pairs = [*zip(reversed(body.outputs), reversed(node.outputs), strict=False)]
        if not is_branch(node):
            pairs += zip(body.outputs, roles(node, body).carried, strict=False)
            given = zip(reversed(node.inputs), reversed(body.inputs), strict=False)
            pairs += ((source, target) for source, target in given if source)
        yield from pairs


def _floats(values: Iterable[ir.Value | None], env: ShapeEnv) -> list[ir.Value]:
    """The values that are floats, or whose type is unknown."""
    typed = ((value, _dtype(value, env)) for value in values if value)
    return [value for value, dtype in typed if dtype is None or dtype.is_floating_point()]


def _dtype(value: ir.Value | None, env: ShapeEnv) -> ir.DataType | None:
    if value is None:
        return None
    return env[value].dtype if value in env else value.dtype
