"""Moves a model's nodes into the branch of an If that is always taken."""

import onnx_ir as ir

from lowtide.contract.wording import listing
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.schemas import BROADCASTING_OPSET
from lowtide.graph.onnx.structure import real_inputs
from lowtide.passes.editing import heir_to, redirect
from lowtide.passes.near_weights import bring_weights_near
from lowtide.passes.release.hiding import (
    capture,
    hide_inputs,
    hide_reshaped,
    hide_resized,
    opaque_zero,
)
from lowtide.passes.release.staying import closing_nodes, move_small_weights, preparing_weights
from lowtide.passes.terms import Term, Writer

_IF_GIVES_SEQUENCES_OPSET = 13


def release_obstacle(model: OnnxModel) -> str | None:
    """Why the model can't be wrapped, if it can't."""
    graph, constants = model.ir.graph, constant_values(model.ir)
    closing = closing_nodes(graph)

    def is_made_inside(value: ir.Value | None) -> bool:
        return (
            value is not None
            and value not in constants
            and value.producer() not in (None, *closing)
        )

    made = list(filter(is_made_inside, graph.outputs))
    if not made and not any(is_made_inside(node.inputs[0]) for node in closing):
        return "No output is computed from the model's inputs."
    if opset_of(model) < BROADCASTING_OPSET:
        return f"It needs opset {BROADCASTING_OPSET} or later."
    gives_sequences = opset_of(model) >= _IF_GIVES_SEQUENCES_OPSET
    kinds = (ir.TensorType, ir.SequenceType) if gives_sequences else ir.TensorType
    if others := [str(value.name) for value in made if not isinstance(value.type, kinds)]:
        return f"It needs outputs that are declared as tensors, unlike {listing(others)}."
    return None


def release(model: OnnxModel, *, hide_shapes: bool) -> OnnxModel:
    model = clone_model(model)
    graph, constants = model.ir.graph, constant_values(model.ir)
    staying = preparing_weights(graph, constants)
    closing = [node for node in closing_nodes(graph) if node not in staying]
    own_nodes = [node for node in graph if node not in staying and node not in closing]
    bodies = list(graph.subgraphs())
    writer = Writer(opset_of(model), FreshNames(graph), stem="release")
    graph.remove([*own_nodes, *closing])
    branch = ir.Graph([], [], nodes=own_nodes, name=writer.names.like("model"))
    zero = opaque_zero(writer)
    graph.extend(writer.taken())
    for body in bodies:
        capture(body, zero)
    move_small_weights(graph, branch)
    if hide_shapes:
        hide_reshaped(branch, zero, constants)
        hide_resized(branch, zero, constants)
        hide_inputs(branch, zero, real_inputs(model.ir), before=own_nodes[0])
    _wrap(graph, branch, zero, closing)
    bring_weights_near(model.ir)
    return model


def _wrap(graph: ir.Graph, branch: ir.Graph, zero: Term, closing: list[ir.Node]) -> None:
    """What the branch makes for the outputs and the closing nodes now comes out of an If."""
    listed = list(graph.outputs)
    inside = {value for node in branch for value in node.outputs}
    zipped = [value for node in closing for value in reads(node) if value in inside]
    for value in zipped:
        value.type = ir.TensorType(ir.DataType.FLOAT)
    results = {value: heir_to(value) for value in (*listed, *zipped) if value in inside}
    graph.outputs.clear()
    for value in results:
        value.name, value.shape = zero.writer.names.like(f"{value.name}:inside"), None
        branch.outputs.append(value)
    graph.extend([*_always_taking(branch, zero, list(results.values())), *closing])
    for node in closing:
        redirect(node, results)
    graph.outputs.extend(results.get(value, value) for value in listed)


def _always_taking(branch: ir.Graph, zero: Term, results: list[ir.Value]) -> list[ir.Node]:
    writer = zero.writer.apart()
    branches = {"then_branch": branch, "else_branch": _never_taken(branch, zero)}
    always, name = writer.op("Equal", zero, 0).value, writer.names.like("release/If")
    return [*writer.nodes, ir.node("If", [always], branches, outputs=results, name=name)]


def _never_taken(branch: ir.Graph, zero: Term) -> ir.Graph:
    """It only has to agree with the branch on the types of their outputs."""
    never = ir.Graph([], [], nodes=[], name=zero.writer.names.like("never"))
    for value in branch.outputs:
        writer = zero.writer.apart()
        if isinstance(value.type, ir.SequenceType):
            stand_in = writer.op("SequenceEmpty", dtype=value.dtype)
        else:
            stand_in = writer.op("Cast", zero, to=value.dtype)
        never.extend(writer.nodes)
        never.outputs.append(stand_in.value)
    return never
