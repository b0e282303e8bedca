"""Infers every value's shape at one choice of input sizes, in one forward pass and without a run.

The tensors inside sequences and optional values are tracked, so that what is taken out of one has
a shape. A container itself has no shape, and plans leave it out.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx import control_flow
from lowtide.graph.onnx.folding import Attributes
from lowtide.graph.onnx.inference import infer_operator, tensor_info
from lowtide.graph.onnx.interface import is_sequence
from lowtide.graph.onnx.operators import draws_numbers, is_guard
from lowtide.graph.onnx.schemas import Known, Operator, find_schema
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo

NOTHING_TRACED: Mapping[str, TensorInfo] = MappingProxyType({})
_CONTAINER_MAKERS = {
    "Optional",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceMap",
    "SplitToSequence",
    "ZipMap",
}

Items = tuple[TensorInfo, ...]
"""A sequence's tensors."""

Held = Items | TensorInfo
"""What a sequence or an optional value holds."""

_MOST_ITEMS = 1 << 16


def infer_shapes(
    model: ir.Model,
    inputs: Mapping[str, TensorInfo],
    traced: Mapping[str, TensorInfo] = NOTHING_TRACED,
) -> ShapeEnv:
    """The shapes of the main graph and its bodies. The model is left as it is.

    An input that `inputs` leaves out has its default, and contents that `inputs` gives are folded.
    Where inference fails, a value takes its shape from `traced`, by name, and inference goes on.
    A function's own values get no shapes, because they differ from call to call.
    """
    given = ((value, inputs.get(name_of(value))) for value in model.graph.inputs)
    fed = {value: info for value, info in given if info}
    tensors = {value: info for value, info in fed.items() if _is_tensor(value)}
    walk = _Walk(model, model.opset_imports, traced, _named_sizes(tensors), env=tensors)
    for value in fed.keys() - tensors.keys():
        walk.held[value] = _stacked_items(fed[value]) if is_sequence(value) else fed[value]
    with np.errstate(all="ignore"):
        walk.visit(model.graph, ())
    return walk.env


def infer_trip(model: ir.Model, loop: ir.Node, env: ShapeEnv, trip: int) -> ShapeEnv:
    """`env` has a loop's body at its middle trip. The result has it at another."""
    body = loop.attributes["body"].as_graph()
    if not (given := control_flow.trip_inputs(loop, body, env, trip)):
        return env
    walk = _Walk(model, model.opset_imports, NOTHING_TRACED, {}, env=env | given)
    with np.errstate(all="ignore"):
        walk.visit(body, ())
    return walk.env


def unresolved(model: ir.Model, env: ShapeEnv) -> list[str]:
    """The main graph's tensors that are read or returned, and have no shape."""
    made = (value for node in model.graph for value in node.outputs)
    return [
        name_of(value)
        for value in (*real_inputs(model), *made)
        if value not in env and (value.uses() or value.is_graph_output()) and _is_tensor(value)
    ]


def _is_tensor(value: ir.Value) -> bool:
    if value.type is not None:
        return isinstance(value.type, ir.TensorType)
    if (node := value.producer()) is None:
        return True
    if node.op_type in ("If", "Loop"):
        body = node.attributes.get("then_branch") or node.attributes["body"]
        from_end = node.outputs.index(value) - len(node.outputs)
        return _is_tensor(body.as_graph().outputs[from_end])
    return node.op_type not in _CONTAINER_MAKERS


def _named_sizes(fed: ShapeEnv) -> dict[str, int]:
    """The sizes that these inputs give their dimensions' names."""
    return {
        dimension.value: size
        for value, info in fed.items()
        for dimension, size in zip(value.shape or (), info.shape, strict=False)
        if isinstance(dimension, ir.SymbolicDim) and dimension.value
    }


@dataclass(frozen=True)
class _Walk:
    """A pass over the main graph, or over one call of a function."""

    model: ir.Model
    opsets: Mapping[str, int]
    traced: Mapping[str, TensorInfo]
    named_sizes: Mapping[str, int]
    arguments: Mapping[str, ir.Attr] | None = None
    left_out: frozenset[ir.Value] = frozenset()
    env: ShapeEnv = field(default_factory=dict)
    held: dict[ir.Value, Held | None] = field(default_factory=dict)

    def visit(self, graph: ir.Graph, inputs: Known) -> Known:
        env = self.env
        for value in graph.initializers.values():
            if value.const_value is not None and value not in env:
                env[value] = tensor_info(value.const_value)
        env.update((v, info) for v, info in zip(graph.inputs, inputs, strict=False) if info)
        for node in graph:
            inferred = self._infer(node)
            if is_guard(node) and not (inferred and inferred[0] and inferred[0].data is not None):
                inferred = [TensorInfo(ir.DataType.BOOL, (), np.array(True))]
            for at, value in enumerate(node.outputs):
                info = inferred[at] if at < len(inferred) else None
                if info := info or self._fallback(node, value):
                    env[value] = info
        return [env.get(value) for value in graph.outputs]

    def _infer(self, node: ir.Node) -> Known:
        inputs = [None if value is None else self.env.get(value) for value in node.inputs]
        operator = self._operator(node)
        if self.model.functions and (function := self.model.functions.get(node.op_identifier())):
            return self._call(function, node, operator, inputs)
        if not node.domain and (rule := control_flow.RULES.get(node.op_type)):
            try:
                return rule(node, operator, inputs, self.visit)
            except (LookupError, TypeError, ValueError):  # The node does not fit its bodies.
                return ()
        if not node.domain and node.op_type in _CONTAINER_RULES:
            return self._through_container(node, operator)
        if None in inputs and inputs.count(None) > sum(map(self._is_left_out, node.inputs)):
            return ()
        return infer_operator(operator, inputs, fold=not draws_numbers(node))

    def _through_container(self, node: ir.Node, operator: Operator) -> Known:
        given = (value for value in node.inputs if value and not self._is_left_out(value))
        inputs = [self.env.get(value) or self.held.get(value) for value in given]
        settings, result = {name: each.value for name, each in operator.attributes.items()}, None
        if None not in inputs:
            with suppress(LookupError, TypeError, AttributeError, ArithmeticError):  # Malformed.
                result = _CONTAINER_RULES[node.op_type](settings, *inputs)
        if isinstance(result, TensorInfo) and node.op_type not in _CONTAINER_MAKERS:
            return [result]
        self.held[node.outputs[0]] = result
        return ()

    def _is_left_out(self, value: ir.Value | None) -> bool:
        return value is None or value in self.left_out

    def _operator(self, node: ir.Node) -> Operator:
        attributes: Mapping[str, ir.Attr] = node.attributes
        if (arguments := self.arguments) is not None:
            bound = {
                name: arguments.get(each.ref_attr_name) if each.ref_attr_name else each
                for name, each in attributes.items()
            }
            attributes = {name: each for name, each in bound.items() if each is not None}
        wanted = tuple([value.name != "" for value in node.outputs])
        version = self.opsets.get(node.domain, 1)
        return Operator(node.domain, node.op_type, version, attributes, wanted)

    def _call(self, function: ir.Function, node: ir.Node, call: Operator, inputs: Known) -> Known:
        defaults = {name: a for name, a in function.attributes.items() if a.value is not None}
        passed = zip(function.inputs, node.inputs, strict=False)
        given = {parameter for parameter, value in passed if not self._is_left_out(value)}
        callee = replace(
            self,
            opsets={**self.opsets, **function.opset_imports},
            traced=NOTHING_TRACED,
            arguments={**defaults, **call.attributes},
            left_out=frozenset(function.inputs) - given,
            env={},
            held={},
        )
        return callee.visit(function.graph, inputs)

    def _fallback(self, node: ir.Node, value: ir.Value) -> TensorInfo | None:
        """What a run showed or, for an operator that onnx does not know, what the file declares."""
        if info := self.traced.get(name_of(value)):
            return info
        if not isinstance(value.type, ir.TensorType) or value.shape is None:
            return None
        if find_schema(node.domain, node.op_type, self.opsets.get(node.domain, 1)):
            return None
        sizes = [
            size if isinstance(size, int) else self.named_sizes.get(size.value or "", -1)
            for size in value.shape
        ]
        return TensorInfo(value.type.dtype, tuple(sizes)) if min(sizes, default=0) >= 0 else None


def _stacked_items(stack: TensorInfo) -> Items | None:
    """The tensors of a sequence that is fed as one array."""
    if not stack.rank or stack.shape[0] > _MOST_ITEMS:
        return None
    return (TensorInfo(stack.dtype, stack.shape[1:]),) * stack.shape[0]


def _resized(info: TensorInfo, axis: int, *sizes: int, replaced: int = 1) -> TensorInfo:
    shape = list(info.shape)
    axis = range(info.rank + 1 - replaced)[axis]
    shape[axis : axis + replaced] = sizes
    return TensorInfo(info.dtype, tuple(shape))


def _construct(_: Attributes, *items: TensorInfo) -> Items:
    return tuple(TensorInfo(item.dtype, item.shape) for item in items)


def _append(attributes: Attributes, items: Items, item: TensorInfo) -> Items:
    return (*items, *_construct(attributes, item))


def _split(
    attributes: Attributes, whole: TensorInfo, split: TensorInfo | None = None
) -> Items | None:
    axis = attributes.get("axis", 0)
    if (length := whole.shape[axis]) > _MOST_ITEMS:
        return None
    if split is None:
        kept = [1] if attributes.get("keepdims", 1) else []
        return (_resized(whole, axis, *kept),) * length
    if split.data is None or split.data.min(initial=1) < (0 if split.rank else 1):
        return None
    sizes: Any = split.data.tolist()
    if not split.rank:
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    return tuple(_resized(whole, axis, int(size)) for size in sizes)


def _at(_: Attributes, items: Items, position: TensorInfo) -> TensorInfo | None:
    if len({item.form for item in items}) == 1:
        return items[0]
    return None if position.data is None or position.elements != 1 else items[position.data.item()]


def _concat(attributes: Attributes, items: Items) -> TensorInfo:
    axis = attributes["axis"]
    if attributes.get("new_axis", 0):
        return _resized(items[0], axis, len(items), replaced=0)
    return _resized(items[0], axis, sum(item.shape[axis] for item in items))


_CONTAINER_RULES: Mapping[str, Callable[..., Held | None]] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda _, held: held,
    "OptionalGetElement": lambda _, held: held,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": lambda _: (),
    "SequenceInsert": _append,
    "SplitToSequence": _split,
}
"""An insertion at a position does not fit its rule, and stays unknown."""
