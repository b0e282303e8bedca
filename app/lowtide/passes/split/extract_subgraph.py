"""Extracts each part of a cut as a model of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from lowtide.graph.onnx.calls import called_functions
from lowtide.graph.onnx.excerpts import cone
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.split.analysis import Declaration
from lowtide.passes.split.cuts import Cut


def stage_models(cut: Cut) -> list[OnnxModel]:
    """A stage gives what later ones read, and the model's outputs that it makes.

    The last one also gives the outputs that are inputs or constants.
    """
    model, graph = cut.analysis.model, cut.analysis.graph
    steps = [(stage, node) for stage, part in enumerate(cut.parts) for node in part.nodes]
    stage_of = {name: stage for stage, node in steps for name in node.outputs}
    read = ((stage, name) for stage, node in steps for name in node.inputs)
    crossing = [name for stage, name in read if stage_of.get(name, stage) != stage]
    values = ir.convenience.create_value_mapping(model.ir.graph)
    given = dict.fromkeys([*graph.outputs, *crossing])
    place = {node.name: at for at, (_, node) in enumerate(steps)}
    # The nodes that make constants have no place, and come first.
    ordered = sorted(model.ir.graph, key=lambda node: place.get(node.name or "", -1))

    def stage_model(stage: int) -> OnnxModel:
        gives = [values[name] for name in given if stage_of.get(name, len(cut.parts) - 1) == stage]
        nodes, needs = cone(gives, {name for name in crossing if stage_of[name] != stage})
        needs.update(value for value in gives if value.producer() is None)
        extracted = _extract(model.ir, [node for node in ordered if node in nodes], needs, gives)
        extracted.graph.name = f"{model.ir.graph.name or 'model'}.stage-{stage}"
        _declare(extracted.graph, cut.analysis.declarations)
        return replace(model, ir=extracted)

    return list(map(stage_model, range(len(cut.parts))))


def _extract(
    source: ir.Model, nodes: Sequence[ir.Node], needs: set[ir.Value], gives: Sequence[ir.Value]
) -> ir.Model:
    """A weight that the model lists as an input stays one, so it can still be overridden."""
    received = sorted((value for value in needs if value.producer()), key=name_of)
    view = ir.GraphView(
        [*(value for value in source.graph.inputs if value in needs), *received],
        gives,
        nodes=nodes,
        initializers=[value for value in source.graph.initializers.values() if value in needs],
        opset_imports=dict(source.opset_imports),
    )
    called = set(map(id, called_functions(source, nodes)))
    return ir.Model(
        view.clone(),
        ir_version=source.ir_version,
        producer_name=source.producer_name,
        producer_version=source.producer_version,
        domain=source.domain,
        model_version=source.model_version,
        doc_string=source.doc_string,
        functions=[each.clone() for each in source.functions.values() if id(each) in called],
        metadata_props=dict(source.metadata_props),
    )


def _declare(graph: ir.Graph, declarations: Mapping[str, Declaration]) -> None:
    """An output keeps the shape that the model gave it. A runtime holds only inputs to theirs."""
    for value in (*graph.inputs, *(each for each in graph.outputs if each.shape is None)):
        if declared := declarations.get(name_of(value)):
            value.type, value.shape = declared
