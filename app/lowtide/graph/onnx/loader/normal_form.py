"""The form that every loaded model has: sorted, uniquely named, and free of stale annotations."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing
from lowtide.graph.onnx.contrib import contrib_rule
from lowtide.graph.onnx.loader.validation import INVALID_FIX
from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.structure import (
    UNLISTED_WEIGHTS_IR_VERSION,
    all_graphs,
    graphs_within,
    is_weight,
    name_of,
    real_inputs,
    values_of,
)


def normalize(model: ir.Model) -> None:
    """The model's inputs, outputs and metadata stay as they are."""
    if model.ir_version < UNLISTED_WEIGHTS_IR_VERSION:
        model.graph.inputs[:] = real_inputs(model)
    graphs = list(all_graphs(model))
    _name_uniquely([(node, node.name or "", node.op_type) for graph in graphs for node in graph])
    _name_uniquely([(v, name_of(v), "value") for graph in graphs for v in values_of(graph)])
    _sort(model.graph)
    for function in model.functions.values():
        _sort(function.graph)
    for graph in graphs:
        _forget_annotations(graph, model)


def _name_uniquely(named: list[tuple[ir.Node | ir.Value, str, str]]) -> None:
    """The first bearer of a name keeps it, and the main graph comes first."""
    taken = {name for _, name, _ in named}
    seen = {""}
    suffixes: Counter[str] = Counter()
    for bearer, name, fallback in named:
        if name in seen:
            stem = name or fallback
            while (fresh := f"{stem}_{suffixes[stem]}") in taken:
                suffixes[stem] += 1
            taken.add(fresh)
            bearer.name = fresh
        seen.add(name)


def _sort(root: ir.Graph) -> None:
    unsorted = False
    for graph in graphs_within(root):
        place = {node: index for index, node in enumerate(graph)}
        needs = {n: [p for v in reads(n) if (p := v.producer()) and p in place] for n in graph}
        if any(place[need] >= place[node] for node in needs for need in needs[node]):
            _refuse_cycles(needs)
            unsorted = True
    if unsorted:
        root.sort()


def _refuse_cycles(needs: dict[ir.Node, list[ir.Node]]) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        names = [node.name for node in error.args[1][1:]]
        raise BadInput(f"The graph has a cycle through {listing(names)}. {INVALID_FIX}") from None


def _forget_annotations(graph: ir.Graph, model: ir.Model) -> None:
    """A custom operator's annotations stay, because nothing else may tell its shapes."""
    for value in graph.initializers.values():
        if value.const_value is not None and is_weight(value) and not value.is_graph_output():
            value.type = ir.TensorType(value.const_value.dtype)
            value.shape = ir.Shape(value.const_value.shape.numpy())
    for node in graph:
        is_known = onnx.defs.has(node.op_type, node.domain) or contrib_rule(
            node.domain, node.op_type
        )
        if is_known or node.op_identifier() in model.functions:
            for value in node.outputs:
                if not value.is_graph_output():
                    value.type = value.shape = None
