"""Writes a kernel graph as a model: a node for each kernel, and a function for each fused one."""

from collections.abc import Container, Mapping, Sequence

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import KERNEL_DOMAIN, reads
from lowtide.graph.onnx.structure import copy_node, name_of
from lowtide.passes.control_deps import ControlDep, insert_control_deps, proven_lengths
from lowtide.passes.edits import redirect, replacement_for
from lowtide.passes.fuse.fusion import FlatModel
from lowtide.passes.fuse.kernel_graph import Kernel, KernelGraph, Op

LEAST_OPSET = 7
"""Before it, elementwise operators broadcast by other rules."""

_FUNCTIONS_IR_VERSION = 8
_MOST_NAMED_OPS = 4


def write_model(flat: FlatModel, fused: KernelGraph, orderable: Container[str]) -> OnnxModel:
    model = clone_model(flat.model)
    graph = model.ir.graph
    kernels = _KernelNodes(flat, model.ir)
    constant_nodes = [node for node in graph if node.name not in flat.nodes]
    pairs = zip(fused.kernels, fused.graph.nodes, strict=True)
    nodes = [kernels.node(kernel, step.outputs) for kernel, step in pairs]
    graph.remove(list(graph))
    graph.extend([*constant_nodes, *nodes])
    graph.outputs[:] = [kernels.values[name_of(value)] for value in graph.outputs]
    if deps := [_control_dep(each, orderable) for each in fused.kernels if each.awaits]:
        insert_control_deps(graph, deps, proven_lengths(flat.model.ir, flat.env))
    if model.ir.functions:
        model.ir.opset_imports[KERNEL_DOMAIN] = 1
        model.ir.ir_version = max(model.ir.ir_version, _FUNCTIONS_IR_VERSION)
    return clone_model(model)  # The replaced nodes still count as readers of their inputs.


def _control_dep(kernel: Kernel, orderable: Container[str]) -> ControlDep:
    held = next(name for name in kernel.inputs if name in orderable)
    return ControlDep(f"{kernel.name}.gate", kernel.name, held, kernel.awaits[0])


class _KernelNodes:
    """Makes each kernel's node. `values` maps each name to its latest value in the main graph."""

    def __init__(self, flat: FlatModel, model: ir.Model) -> None:
        self._flat, self._model = flat, model
        self._nodes = {node.name: node for node in model.graph}
        self._functions: dict[bytes, str] = {}
        given = (*model.graph.inputs, *model.graph.initializers.values())
        made = (value for node in model.graph for value in node.outputs)
        self.values = {name_of(value): value for value in (*given, *made)}

    def node(self, kernel: Kernel, outputs: Sequence[str]) -> ir.Node:
        if not kernel.is_copyable:
            return self._relinked(kernel.ops[0])
        results = [self._result(name) for name in outputs]
        if len(kernel.ops) == 1:
            return self._copy(kernel.ops[0], kernel.name, self.values, results)
        inputs = [self.values[name] for name in kernel.inputs]
        function = self._function(kernel, outputs)
        return ir.Node(KERNEL_DOMAIN, function, inputs, outputs=results, name=kernel.name)

    def _relinked(self, op: Op) -> ir.Node:
        node = self._nodes[op.origin]
        latest = dict(zip(reads(node), (self.values[n] for n in op.step.inputs), strict=True))
        redirect(node, latest)
        return node

    def _result(self, name: str) -> ir.Value:
        old = self.values.get(name)
        self.values[name] = ir.Value(name=name) if old is None else replacement_for(old)
        return self.values[name]

    def _copy(
        self, op: Op, name: str, scope: Mapping[str, ir.Value], results: Sequence[ir.Value]
    ) -> ir.Node:
        origin = self._flat.nodes[op.origin]
        names = dict(zip(reads(origin), op.step.inputs, strict=True))
        inputs = [None if value is None else scope[names[value]] for value in origin.inputs]
        return copy_node(origin, inputs, results, name)

    def _function(self, kernel: Kernel, outputs: Sequence[str]) -> str:
        """Defines the kernel's function and returns its name. Equal kernels share one."""
        scope = {n: ir.Value(name=f"v{at}") for at, n in enumerate(kernel.inputs + kernel.made)}
        nodes = [
            self._copy(op, f"n{at}", scope, [scope[name] for name in op.step.outputs])
            for at, op in enumerate(kernel.ops)
        ]
        body = ir.Graph(
            [scope[name] for name in kernel.inputs],
            [scope[name] for name in outputs],
            nodes=nodes,
            opset_imports={"": self._model.opset_imports[""]},
        )
        text = ir.serde.serialize_graph(body).SerializeToString()
        if text not in self._functions:
            stem = "_".join(node.op_type for node in nodes[:_MOST_NAMED_OPS])
            name = self._functions[text] = f"{stem}_{len(self._functions)}"
            function = ir.Function(KERNEL_DOMAIN, name, graph=body, attributes=())
            self._model.functions[function.identifier()] = function
        return self._functions[text]
