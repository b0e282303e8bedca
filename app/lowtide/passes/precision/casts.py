"""Gives the chosen nodes fp16 operands. A value is cast at most once, and never cast back."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import FreshNames, bodies, graphs_within, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.builder import Builder
from lowtide.passes.edits import drop_unused, return_instead
from lowtide.passes.precision.ranges import blocks
from lowtide.passes.precision.selection import float_operands

_HALF, _FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT
_MOST_REPEATED_BYTES = 1024
_TAKE_ANY_TYPE = ("Cast", *Trait.READS_ONLY_SHAPE.op_types)

_Use = tuple[ir.Node, int]
_Positions = Mapping[str, list[int]]
"""The positions of the inputs that become fp16, by the name of their node."""


class _HalvedTensor(ir.LazyTensor):
    """Rounded a block at a time as it is written, so that no weight is in memory twice."""

    def __init__(self, source: ir.TensorProtocol, name: str) -> None:
        super().__init__(
            lambda: ir.Tensor(source.numpy().astype(np.float16)),
            dtype=_HALF,
            shape=ir.Shape(source.shape.numpy(), frozen=True),
            name=name,
        )
        self._source = source

    def tofile(self, file: Any) -> None:
        for block in blocks(self._source.numpy()):
            file.write(block.astype("<f2").tobytes())


def in_half(model: OnnxModel, env: ShapeEnv, chosen: Set[str], masters: Set[str]) -> OnnxModel:
    """A clone in which the nodes of those names compute in fp16. Each graph keeps its interface."""
    positions, halves = _halved_operands(model, env, chosen)
    clone = replace(clone_model(model), declared={})
    caster = _Caster(clone.ir.graph, masters)
    for graph in list(graphs_within(clone.ir.graph)):
        made = [value for node in graph for value in node.outputs]
        for value in dict.fromkeys([*graph.inputs, *graph.initializers.values(), *made]):
            half, full = _uses_by_type(value, positions)
            if value.name in halves:
                caster.widen(value, full)
            elif half:
                caster.narrow(value, half, is_only_use=not full and not value.is_graph_output())
    drop_unused(clone.ir.graph)
    return clone


def _halved_operands(
    model: OnnxModel, env: ShapeEnv, chosen: Set[str]
) -> tuple[_Positions, set[str]]:
    """The inputs that the chosen nodes take in fp16, and the values that they then make in it."""
    positions, halves = {}, set[str]()
    for node in model.ir.graph.all_nodes():
        if node.name in chosen:
            positions[node.name or ""], results = float_operands(node, env, opset_of(model))
            halves.update(map(name_of, results))
    return positions, halves


def _uses_by_type(value: ir.Value, positions: _Positions) -> tuple[list[_Use], list[_Use]]:
    """The value's uses that need fp16, and those that need fp32."""
    half, full = [], []
    for node, position in value.uses():
        if position in positions.get(node.name or "", ()):
            half.append((node, position))
        elif not is_operator(node, *_TAKE_ANY_TYPE):
            full.append((node, position))
    return half, full


class _Caster:
    def __init__(self, graph: ir.Graph, masters: Set[str]) -> None:
        self._build, self._masters = Builder(FreshNames(graph)), masters
        self._order = {node: place for place, node in enumerate(graph.all_nodes())}
        self._owners = {body: node for node in self._order for body in bodies(node)}

    def widen(self, value: ir.Value, uses: list[_Use]) -> None:
        """The value is now made in fp16, and these uses still need fp32."""
        if uses or value.is_graph_output():
            wide = self._cast(value, _FULL, value, uses)
            if value.is_graph_output():
                assert value.graph is not None
                return_instead(value.graph, value, wide)
                value.name = self._build.names.like(f"{value.name}:fp16")
        value.type = value.type and ir.TensorType(_HALF)

    def narrow(self, value: ir.Value, uses: list[_Use], *, is_only_use: bool) -> None:
        """The value is in fp32, and these uses need fp16. A constant is stored so, and not cast."""
        is_fed = value.is_graph_input() or value.name in self._masters
        tensor = None if is_fed else ir.convenience.get_const_tensor(value)
        maker = value.producer()
        if tensor is not None and (is_only_use or tensor.nbytes <= _MOST_REPEATED_BYTES):
            self._store(value, tensor, uses, keeps_name=is_only_use)
        elif maker is not None and is_operator(maker, "Cast"):
            self._cast(maker.inputs[0] or value, _HALF, value, uses)
        else:
            self._cast(value, _HALF, value, uses)

    def _store(
        self, value: ir.Value, tensor: ir.TensorProtocol, uses: list[_Use], *, keeps_name: bool
    ) -> None:
        assert value.graph is not None
        name = self._build.names.like(f"{value.name}:fp16")
        if keeps_name and value.is_initializer():
            stored, name = value, name_of(value)
        else:
            stored = ir.Value(name=name)
        stored.const_value = _HalvedTensor(tensor, name)
        stored.type, stored.shape = ir.TensorType(_HALF), ir.Shape(tensor.shape.numpy())
        value.graph.register_initializer(stored)
        for node, position in uses:
            node.replace_input_with(position, stored)

    def _cast(self, source: ir.Value, to: ir.DataType, old: ir.Value, uses: list[_Use]) -> ir.Value:
        """Inserts a Cast that replaces `old` in these uses, just before the first of them."""
        graph = old.graph
        assert graph is not None
        result = self._build.value(f"{old.name}:fp{to.bitwidth}")
        self._build.node("Cast", source, outputs=[result], name=f"{result.name}/Cast", to=int(to))
        if readers := [self._within(graph, node) for node, _ in uses]:
            self._build.insert_before(min(readers, key=self._order.__getitem__))
        else:
            graph.extend(self._build.taken())
        for node, position in uses:
            node.replace_input_with(position, result)
        return result

    def _within(self, graph: ir.Graph, node: ir.Node) -> ir.Node:
        while node.graph is not graph and node.graph is not None:
            node = self._owners[node.graph]
        return node
