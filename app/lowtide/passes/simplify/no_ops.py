"""Recognizes nodes whose result is one of their inputs, unchanged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_standard, is_view
from lowtide.graph.onnx.symbolic import Dim, SymbolicEnv
from lowtide.graph.onnx.symbolic.rules import is_past_the_end
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv


@dataclass(frozen=True)
class ProvenFacts:
    """What holds in every run."""

    env: ShapeEnv
    """It has only the values whose shapes are constant."""
    shapes: SymbolicEnv
    dtypes: Mapping[ir.Value, ir.DataType]
    """Known also where shapes are not."""

    def data(self, value: ir.Value | None) -> Array | None:
        return info.data if value and (info := self.env.get(value)) else None

    def same_shape(self, one: ir.Value | None, other: ir.Value) -> bool:
        return one is not None and self._shape(one) == self._shape(other) is not None

    def _shape(self, value: ir.Value) -> tuple[Dim, ...] | None:
        known = self.env.get(value) or self.shapes.get(value)
        return known.shape if known else None


_Rule = Callable[[ir.Node, ProvenFacts], ir.Value | None]


def forwarded_input(node: ir.Node, known: ProvenFacts) -> ir.Value | None:
    """The input that is the node's only used result, if there is one."""
    rule = _RULES.get(node.op_type) if is_standard(node) else None
    if rule is None or any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
        return None
    return rule(node, known)


def _first_if(holds: Callable[[ir.Node, ProvenFacts], bool]) -> _Rule:
    return lambda node, known: node.inputs[0] if holds(node, known) else None


def _keeps_shape(node: ir.Node, known: ProvenFacts) -> bool:
    return known.same_shape(node.inputs[0], node.outputs[0])


def _keeps_type(node: ir.Node, known: ProvenFacts) -> bool:
    given = known.dtypes.get(node.inputs[0]) if node.inputs[0] else None
    return given is not None and given == known.dtypes.get(node.outputs[0])


def _is_alone(node: ir.Node, _: ProvenFacts) -> bool:
    """A Concat that brings an outer weight into a body is there for onnxruntime's sake."""
    return len(node.inputs) == 1 and bool(node.inputs[0] and node.inputs[0].graph is node.graph)


def _pads_nothing(node: ir.Node, known: ProvenFacts) -> bool:
    if len(node.inputs) == 1:
        return not any(node.attributes.get_ints("pads", [1]))
    return (pads := known.data(node.inputs[1])) is not None and not pads.any()


def _takes_all(node: ir.Node, known: ProvenFacts) -> bool:
    starts, ends, _, steps = (*node.inputs[1:], None, None, None, None)[:4]
    if steps is not None and ((by := known.data(steps)) is None or (by != 1).any()):
        return False
    first, last = known.data(starts), known.data(ends)
    is_open = last is not None and all(map(is_past_the_end, last.ravel().tolist()))
    return (is_open and first is not None and not first.any()) or _keeps_shape(node, known)


def _transposed(node: ir.Node, _: ProvenFacts) -> ir.Value | None:
    """A Transpose does nothing if its permutation is the identity, or undoes the one before."""
    source, order = node.inputs[0], list(node.attributes.get_ints("perm", []))
    if source is None or not order:
        return None
    if order == sorted(order):
        return source
    earlier = source.producer()
    if earlier is None or earlier.op_identifier() != node.op_identifier():
        return None
    first = earlier.attributes.get_ints("perm", [])
    undoes = len(first) == len(order) and [first[axis] for axis in order] == sorted(order)
    return earlier.inputs[0] if undoes else None


def _neutral(element: int, *sides: int) -> _Rule:
    """A rule for an identity element. It must be one number, since a weight may yet be trained."""

    def rule(node: ir.Node, known: ProvenFacts) -> ir.Value | None:
        for side in sides:
            operand, other = known.data(node.inputs[side]), node.inputs[1 - side]
            if operand is None or operand.size != 1 or operand.item() != element:
                continue
            if operand.ndim == 0 or known.same_shape(other, node.outputs[0]):
                return other
        return None

    return rule


_RULES: Mapping[str, _Rule] = {
    **dict.fromkeys(("Identity", "Dropout"), _first_if(lambda node, _: is_view(node))),
    **dict.fromkeys(("Cast", "CastLike"), _first_if(_keeps_type)),
    **dict.fromkeys(("Concat", "Max", "Mean", "Min", "Sum"), _first_if(_is_alone)),
    **dict.fromkeys(("Expand", "Flatten", "Reshape", "Squeeze", "Tile"), _first_if(_keeps_shape)),
    "Pad": _first_if(_pads_nothing),
    "Slice": _first_if(_takes_all),
    "Transpose": _transposed,
    "Add": _neutral(0, 0, 1),
    "Sub": _neutral(0, 1),
    "Mul": _neutral(1, 0, 1),
    "Div": _neutral(1, 1),
    "Pow": _neutral(1, 1),
}
