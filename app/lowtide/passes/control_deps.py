"""Control dependencies: a node waits for a value that it does not read, and no result changes.

ONNX has no such edge, so one of the node's inputs is passed through a Reshape that does nothing:

    passed = Reshape(held, Shape(held) + (Size(awaited) - Size(awaited)))

No data is copied, and it holds at any shape. onnxruntime folds a Shape that it knows, but never a
Size, so it can't remove the Reshape.

The Reshape also hides ranks and lengths from shape inference, and onnxruntime refuses to load a
Resize if it can infer the rank of its data but not the length of its sizes. So those lengths are
declared. Where one can't be, the nodes that it is inferred from get no control dependency.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from lowtide.graph.costs import CostGraph, Node, Value
from lowtide.graph.onnx.operators import reads, resize_sizes, with_nested
from lowtide.graph.onnx.structure import FreshNames, name_of
from lowtide.graph.onnx.symbolic import prove_shapes
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.passes.builder import Builder
from lowtide.passes.edits import redirect

CONTROL_DEP_TYPES = frozenset(
    ir.DataType[name]
    for name in """
    BOOL DOUBLE FLOAT INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64
    """.split()  # noqa: SIM905
)
"""Those that onnxruntime's Size and Reshape both take without a Cast."""


@dataclass(frozen=True)
class ControlDep:
    """Node `reader` gets its input `held` only once `awaited` exists. The result is `name`."""

    name: str
    reader: str
    held: str
    awaited: str


def with_control_deps(graph: CostGraph, deps: Sequence[ControlDep]) -> CostGraph:
    """The graph with each dependency as one view, just before its reader."""
    by_reader = {dep.reader: dep for dep in deps}
    nodes = []
    for node in graph.nodes:
        if dep := by_reader.get(node.name):
            nodes.append(Node(dep.name, "Reshape", (dep.held, dep.awaited), (dep.name,), 0.0))
            inputs = (dep.name if name == dep.held else name for name in node.inputs)
            node = replace(node, inputs=tuple(inputs))
        nodes.append(node)
    views = {dep.name: Value(alias_of=dep.held) for dep in deps}
    return replace(graph, values={**graph.values, **views}, nodes=tuple(nodes))


def proven_lengths(model: ir.Model, env: ShapeEnv) -> dict[str, TensorInfo]:
    """The type of each Resize's sizes, by name. Call it before inserting dependencies."""
    given = [sizes for _, sizes in resize_sizes(model.graph)]
    proven = prove_shapes(model, env) if given else {}
    return {name_of(v): info for v in given if v in proven and (info := proven[v].info)}


def needed_for_inference(model: ir.Model, lengths: Mapping[str, TensorInfo]) -> set[ir.Node]:
    """Each Resize whose sizes have no length to declare, with all the nodes that lead to it.

    Nothing can be declared within a function, so if one has such a Resize, every call counts.
    """
    found = {node for node, sizes in resize_sizes(model.graph) if name_of(sizes) not in lengths}
    if any(resize_sizes(function.graph) for function in model.functions.values()):
        found |= {n for n in model.graph.all_nodes() if n.op_identifier() in model.functions}
    for node in reversed(model.graph):
        if not found.isdisjoint(with_nested(node)):
            found.update([node], filter(None, map(ir.Value.producer, reads(node))))
    return found


def insert_control_deps(
    graph: ir.Graph, deps: Sequence[ControlDep], lengths: Mapping[str, TensorInfo]
) -> None:
    names = FreshNames(graph)
    nodes = {node.name: node for node in graph}
    values = {value.name: value for node in graph for value in (*reads(node), *node.outputs)}
    declared = [(node, lengths.get(name_of(sizes))) for node, sizes in resize_sizes(graph)]
    for dep in deps:
        reader, held = nodes[dep.reader], values[dep.held]
        build = Builder(names, prefix=f"{dep.name}.")
        shape, size = build.emit("Shape", held), build.emit("Size", values[dep.awaited])
        same_shape = build.emit("Add", shape, build.emit("Sub", size, size))
        # It declares no shape, or onnxruntime would fuse the Reshape with its neighbours.
        passed = build.emit("Reshape", held, same_shape)
        build.insert_before(reader)
        redirect(reader, {held: passed})
    for node, info in declared:
        if info and (sizes := node.inputs[3]) and sizes.producer():
            info.declare(sizes)
