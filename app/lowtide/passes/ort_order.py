"""The order in which onnxruntime runs a graph, and the listing that steers it.

It walks depth first from the nodes that nobody reads, and of a node's producers it takes the one
listed last first. So the file's order only settles ties, and settles them backwards.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import onnx_ir as ir

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.lifetimes import Schedule, buffers_of, listed
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.sizes import is_dynamic
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.solvers.walks import post_order

Step = TypeVar("Step", bound=Hashable)


def depth_first(listing: Sequence[Step], producers: Callable[[Step], Iterable[Step]]) -> list[Step]:
    """The order in which onnxruntime runs nodes that are listed so. It is a valid listing too.

    On a tree this is its own inverse, so the walk of a schedule is the listing that yields it.
    """
    place = {step: at for at, step in enumerate(listing)}
    needs = {
        step: sorted(set(producers(step)), key=place.__getitem__, reverse=True) for step in listing
    }
    needed = {producer for each in needs.values() for producer in each}
    unread = [step for step in reversed(listing) if step not in needed]
    return list(post_order(unread, needs.__getitem__))


def runtime_order(graph: CostGraph, listing: Schedule | None = None) -> Schedule:
    """The order for the graph's own listing, unless another is given."""
    return tuple(depth_first(listing or listed(graph), _producers(graph).__getitem__))


def peak_in(graph: CostGraph, schedule: Schedule) -> int:
    return peak_bytes(buffers_of(graph, schedule))


def runtime_graph(model: OnnxModel, env: ShapeEnv) -> CostGraph:
    """The lowered graph as onnxruntime sees it.

    Only data orders its nodes, and those that it folds while loading keep nothing live.
    """
    graph, folded = lower(model, env), {node.name for node in folded_nodes(model, env)}

    def as_seen(node: Node) -> Node:
        is_view = any(graph.values[name].alias_of for name in node.outputs)
        inputs = () if node.name in folded and not is_view else node.inputs
        return replace(node, inputs=inputs, after=())

    return replace(graph, nodes=tuple(map(as_seen, graph.nodes)))


def folded_nodes(model: OnnxModel, env: ShapeEnv) -> set[ir.Node]:
    """The nodes that onnxruntime computes while loading, because fixed shapes decide them."""
    if is_dynamic(model):
        return set()
    known = {value for value, info in env.items() if info.data is not None}
    return {node for node in model.ir.graph if known.issuperset(node.outputs)}


def _producers(graph: CostGraph) -> Mapping[str, list[str]]:
    maker = {name: node.name for node in graph.nodes for name in node.outputs}
    return {node.name: [maker[n] for n in node.inputs if n in maker] for node in graph.nodes}
