"""Rewrites of a joint graph that hold under any plan: each frees a tensor from a needless role."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from lowtide.torch.call import Call
from lowtide.torch.chunk.cuts import shape_of, size_of
from lowtide.torch.chunk.scope import symbols_of
from lowtide.torch.costs import seconds
from lowtide.torch.operators import FORWARD, PASS, Composite, is_size_query, traced
from lowtide.torch.private import OpOverload, PythonReferenceAnalysis, sympy_interp

aten = torch.ops.aten

_INDEX_PUTS = (aten.index_put.default, aten._unsafe_masked_index_put_accumulate.default)


def canonicalized(module: fx.GraphModule) -> fx.GraphModule:
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    _sizes_from_inputs(graph)
    for node in list(graph.nodes):
        if node.target in (aten.index.Tensor, aten.index_put.default):
            _index_within_rows(Call(node))
        elif node.target is aten.add.Tensor and not _scatter_onto_addend(Call(node)):
            _accumulate_in_place(Call(node))
    return fx.GraphModule(module, graph)


def _sizes_from_inputs(graph: fx.Graph) -> None:
    """A tensor need not exist for its size to be read, if the inputs' sizes give that."""
    symbols, tracer = symbols_of(graph), fx.proxy.GraphAppendingTracer(graph)
    proxies = {symbol: fx.Proxy(source, tracer) for symbol, source in symbols.items()}
    for node in [node for node in graph.nodes if is_size_query(node)]:
        size = sympy.sympify(size_of(traced(node)))
        if node.args[0].op == "placeholder" or not size.free_symbols <= symbols.keys():
            continue
        written = node.prev
        with graph.inserting_before(node):
            found = sympy_interp(PythonReferenceAnalysis, proxies, size)
        while (written := written.next) is not node:
            result = written.target(*fx.map_arg(written.args, traced))
            written.meta = {"val": result, PASS: FORWARD}
        node.replace_all_uses_with(found.node if isinstance(found, fx.Proxy) else found)
        graph.erase_node(node)


def _index_within_rows(call: Call) -> None:
    """`x[arange(n), labels]` and its gradient, as a gather and a scatter, which have axis rules."""
    node, source, values = call.node, call.arguments["self"], call.arguments.get("values")
    if not _picks_one_from_each_row(call):
        return

    def emit(target: OpOverload, *args: Any) -> fx.Node:
        made = node.graph.call_function(target, args)
        made.meta = node.meta | {"val": target(*fx.map_arg(args, traced))}
        return made

    labels = call.arguments["indices"][1]
    with node.graph.inserting_before(node):
        from_end = emit(aten.mul.Tensor, emit(aten.lt.Scalar, labels, 0), call.first.shape[1])
        column = emit(aten.unsqueeze.default, emit(aten.add.Tensor, labels, from_end), 1)
        if values is None:
            made = emit(aten.squeeze.dim, emit(aten.gather.default, source, 1, column), 1)
        else:
            scatter = aten.scatter_add.default if call.arguments["accumulate"] else aten.scatter.src
            made = emit(scatter, source, 1, column, emit(aten.unsqueeze.default, values, 1))
    node.replace_all_uses_with(made)
    node.graph.erase_node(node)


def _picks_one_from_each_row(call: Call) -> bool:
    source, indices = call.first, call.arguments["indices"]
    if source.dim() != 2 or len(indices) != 2 or None in indices or not source.is_contiguous():
        return False
    rows, width = shape_of(source)
    others = [traced(operand) for _, operand in call.operands[1:]]
    return (
        _counts_from_zero(indices[0])
        and traced(indices[1]).dtype == torch.int64
        and isinstance(width, int)
        and all(shape_of(each) == [rows] and each.device == source.device for each in others)
    )


def _counts_from_zero(node: fx.Node) -> bool:
    if node.target is torch.ops.prims.iota.default:
        return (node.kwargs["start"], node.kwargs["step"]) == (0, 1)
    if node.target in (aten.arange.start, aten.arange.start_step):
        arguments = Call(node).arguments
        return (arguments["start"], arguments.get("step", 1)) == (0, 1)
    return node.target is aten.arange.default


def _scatter_onto_addend(call: Call) -> bool:
    """Like `_accumulate_in_place`, for an embedding's gradient as Inductor writes it."""
    node = call.node
    for table, addend in permutations((operand for _, operand in call.operands), 2):
        if table.target not in _INDEX_PUTS or len(table.users) > 1 or table is addend:
            continue
        scatter = Call(table).arguments
        zeros = scatter["self"]
        is_zero = zeros.target is aten.full.default and zeros.args[1] == 0
        is_sum = is_zero and scatter.get("accumulate", True)
        is_alike = _layout(table) == _layout(addend) == _layout(node)
        if is_sum and is_alike and call.arguments["alpha"] == 1:
            node.target, node.kwargs = table.target, table.kwargs
            node.args = (addend, *table.args[1:])
            node.graph.erase_node(table)
            if not zeros.users:
                node.graph.erase_node(zeros)
            return True
    return False


@dataclass(eq=False)
class _AddedTo(Composite):
    """Adds a tensor to an operator's fresh result, in place."""

    operator: OpOverload
    seconds: float
    scratch_bytes: int = 0

    __name__ = "accumulate"

    def __call__(self, addend: Tensor, *args: object) -> Tensor:
        result: Tensor = self.operator(*args)
        return result.add_(addend)


def _accumulate_in_place(call: Call) -> None:
    """A tied embedding's gradient is added to the head's, as by autograd, with no third copy."""
    node, target = call.node, aten.embedding_dense_backward.default
    for table, addend in permutations((operand for _, operand in call.operands), 2):
        is_fresh = table.target is target and len(table.users) == 1 and table is not addend
        if is_fresh and call.arguments["alpha"] == 1 and _layout(table) == _layout(node):
            node.target = _AddedTo(target, seconds(table) + seconds(node))
            node.args, node.kwargs = (addend, *table.args), {}
            node.graph.erase_node(table)
            return


def _layout(node: fx.Node) -> tuple[object, ...]:
    tensor = traced(node)
    return tensor.dtype, *shape_of(tensor), *map(size_of, tensor.stride())
