"""Chooses the nodes that compute in fp16."""

from collections.abc import Set
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.onnx.operators import all_nodes, constant_values, is_standard
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.precision.operators import Need, float_operands, is_full, need_of
from lowtide.passes.precision.positions import exact_nodes
from lowtide.passes.precision.ranges import LARGEST, SMALLEST, magnitude


def plain_casts(model: ir.Model, env: ShapeEnv) -> None:
    """Name each cast's type, which may change under a CastLike, and drop those that do nothing."""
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
    """Their names, in the order in which they run.

    `misfits` are the values that a run found out of range, and `masters` the trained weights.
    """
    nodes = list(model.graph.all_nodes())
    constants = constant_values(model)
    exact = exact_nodes(model, env, constants)
    choice = _Choice(env, model.opset_imports.get("", 1), constants, masters, exact)
    for node in nodes:
        choice.follow_inputs(node, misfits)
    for node in reversed(nodes):
        choice.follow_readers(node)
    return [node.name or "" for node in nodes if node in choice.nodes]


@dataclass
class _Choice:
    """Grows in two sweeps: forwards from the products, then backwards through mere moves."""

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
        """So a cast moves up to a weight, which can then be stored in fp16."""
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
