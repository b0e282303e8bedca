"""What cutting needs to know of a model, whatever the order of its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.excerpts import cone
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower, results_of
from lowtide.graph.onnx.operators import constant_values, reads
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.passes.split.borders import Declaration, declarations, is_inside_quantized_operator
from lowtide.passes.split.holdings import Holdings, Weight


@dataclass(frozen=True)
class Anatomy:
    model: OnnxModel
    graph: CostGraph
    """The nodes that get a stage: those that an output needs, and that make no constant."""
    size_bytes: Mapping[str, int]
    """Of the model's inputs and of what those nodes make. A view has its full size."""
    weights: Mapping[str, frozenset[Weight]]
    """By node."""
    returned_weights: frozenset[Weight]
    """Behind the model's outputs that are constants, which the last stage gives."""
    declarations: Mapping[str, Declaration]
    portable: frozenset[str]
    """The values that may cross a cut."""


def anatomy_of(
    model: OnnxModel, inputs: Mapping[str, TensorInfo], traced: Mapping[str, TensorInfo]
) -> Anatomy:
    source = model.ir.graph
    env = infer_shapes(model.ir, inputs, traced)
    graph = lower(model, env)
    by_name = {node.name or "": node for node in cone(source.outputs, set())[0]}
    graph = replace(graph, nodes=tuple(node for node in graph.nodes if node.name in by_name))
    steps = [by_name[node.name] for node in graph.nodes]
    made = [value for node in steps for value in results_of(node)]
    holdings = Holdings(model.ir, constant_values(model.ir))
    declared = declarations(model.ir, env)
    return Anatomy(
        model,
        graph,
        size_bytes=_size_bytes(model, graph, steps, env),
        weights={node.name or "": holdings.of_node(node) for node in steps},
        returned_weights=holdings.of_values(source.outputs),
        declarations=declared,
        portable=frozenset(name_of(value) for value in made if _is_portable(value, declared)),
    )


def _size_bytes(
    model: OnnxModel, graph: CostGraph, steps: list[ir.Node], env: ShapeEnv
) -> dict[str, int]:
    sizes = {name: value.size_bytes for name, value in graph.values.items()}
    sizes |= {name_of(value): info.nbytes for value, info in env.items()}
    for node in steps:
        # A sequence has no size of its own. It is about as large as what it is made from.
        guess = max((sizes[name_of(value)] for value in reads(node)), default=0)
        sizes |= {name_of(value): guess for value in results_of(node) if value not in env}
    made = (name for node in graph.nodes for name in node.outputs)
    return {name: sizes[name] for name in (*map(name_of, real_inputs(model.ir)), *made)}


def _is_portable(value: ir.Value, declared: Mapping[str, Declaration]) -> bool:
    return value.name in declared and not is_inside_quantized_operator(value)
