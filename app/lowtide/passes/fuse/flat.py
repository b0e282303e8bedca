"""A model with its functions inlined, and what fusion needs to know of each of its nodes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.calls import runs_in_tiles
from lowtide.graph.onnx.conversion import inlined
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import (
    all_nodes,
    is_elementwise,
    is_standard,
    is_view,
)
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import Trait, has_trait

_CALL_TAG = "lowtide.call"
_SEGMENT_SUMS = frozenset({"CumSum", "ReduceMean", "ReduceSum"})


@dataclass(frozen=True)
class FlatModel:
    """`nodes` are those that `graph` has, by name and in its order."""

    model: OnnxModel
    env: ShapeEnv
    graph: CostGraph
    nodes: Mapping[str, ir.Node]
    own_kernels: Mapping[str, tuple[str, ...]]
    """For each call of a function that runs in tiles, the nodes that it became."""
    sparse_gathers: frozenset[str]


def flatten(model: OnnxModel, env_of: Callable[[OnnxModel], ShapeEnv]) -> FlatModel:
    """Raises NotConvertible if the model's functions can't be inlined."""
    model, calls = _inlined_by_call(model)
    env = env_of(model)
    graph = lower(model, env)
    by_name = {node.name: node for node in model.ir.graph}
    nodes = {step.name: by_name[step.name] for step in graph.nodes}
    own_kernels = {
        call: steps
        for call, names in calls.items()
        if (steps := tuple(name for name in names if name in nodes))
        and _is_kernel([nodes[name] for name in steps], env)
    }
    return FlatModel(model, env, graph, nodes, own_kernels, _sparse_gathers(nodes))


def is_fusable(node: ir.Node, env: ShapeEnv) -> bool:
    """Whether it is elementwise. Arithmetic on shapes is left out, so that runtimes can fold it."""
    info = env.get(node.outputs[0]) if is_elementwise(node) else None
    return info is not None and info.data is None and info.dtype != ir.DataType.STRING


def _inlined_by_call(model: OnnxModel) -> tuple[OnnxModel, Mapping[str, list[str]]]:
    """Inlines the functions, and lists the nodes that each call became.

    The calls are tagged, and the inliner hands a call's metadata down to the nodes that replace it.
    """
    calls: defaultdict[str, list[str]] = defaultdict(list)
    if not model.ir.functions:
        return model, calls
    tagged = clone_model(model)
    for node in tagged.ir.graph:
        if node.op_identifier() in tagged.ir.functions:
            node.metadata_props[_CALL_TAG] = node.name or ""
    flat = inlined(tagged)
    flat.ir.functions.clear()
    for node in flat.ir.graph:
        if call := node.metadata_props.get(_CALL_TAG):
            calls[call].append(node.name or "")
    for node in all_nodes(flat.ir):
        node.metadata_props.pop(_CALL_TAG, None)
    return flat, calls


def _is_kernel(nodes: list[ir.Node], env: ShapeEnv) -> bool:
    inside = set(nodes)
    made = (value for node in nodes for value in node.outputs)
    results = [v for v in made if v.is_graph_output() or not inside.issuperset(v.consumers())]
    return all(is_fusable(node, env) for node in nodes) and runs_in_tiles(nodes, results, env)


def _sparse_gathers(nodes: Mapping[str, ir.Node]) -> frozenset[str]:
    """The gathers whose rows reach a scatter-add or a segment sum, through arithmetic and views."""
    summed: set[str] = set()
    gathers = set()
    for name, node in reversed(list(nodes.items())):
        inputs = _addends(node)
        if any(name_of(value) in summed for value in node.outputs):
            if has_trait(node, Trait.GATHER):
                gathers.add(name)
            elif is_elementwise(node) or is_view(node):
                inputs = list(node.inputs)
        summed.update(name_of(value) for value in inputs if value is not None)
    return frozenset(gathers)


def _addends(node: ir.Node) -> list[ir.Value | None]:
    if not is_standard(node):
        return []
    if has_trait(node, Trait.SCATTER) and node.attributes.get_string("reduction") == "add":
        return list(node.inputs[2:])
    return list(node.inputs[:1]) if node.op_type in _SEGMENT_SUMS else []
