"""Extracts each part of a cut as a model of its own, and describes those stages for the result."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.split import MicroBatchSchedule, Split, SplitStage, WeightPlace
from lowtide.graph.onnx.calls import called_functions
from lowtide.graph.onnx.excerpts import cone
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.passes.split.analysis import Declaration, Weight
from lowtide.passes.split.cuts import Cut

_MICRO_BATCHES_PER_STAGE = 4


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


def describe(cut: Cut, models: Sequence[OnnxModel]) -> Split:
    stages = []
    makers: dict[str, int] = {}
    for at, (part, model) in enumerate(zip(cut.parts, models, strict=True)):
        inputs = list(map(name_of, real_inputs(model.ir)))
        outputs = list(map(name_of, model.ir.graph.outputs))
        waiting_bytes = sum(
            cut.analysis.size_bytes[name] * _waiting_copies(makers[name], at)
            for name in inputs
            if name in makers
        )
        makers |= dict.fromkeys(outputs, at)
        stages.append(
            SplitStage(
                file=f"stage-{at}.onnx",
                inputs=inputs,
                outputs=outputs,
                nodes=len(model.ir.graph),
                weight_bytes=part.weight_bytes,
                activation_bytes=part.held_bytes - part.weight_bytes,
                cost=part.cost,
                waiting_bytes=waiting_bytes,
                peak_bytes=part.held_bytes + waiting_bytes,
            )
        )
    return Split(
        stages=stages,
        crossing_bytes=list(cut.crossing_bytes),
        layout=_layout(cut),
        schedule=fill_and_drain([part.cost for part in cut.parts]),
    )


def _layout(cut: Cut) -> list[WeightPlace]:
    stages_of: defaultdict[Weight, list[int]] = defaultdict(list)
    for at, part in enumerate(cut.parts):
        for weight in sorted(part.weights, key=lambda each: (-each.size_bytes, each.name)):
            stages_of[weight].append(at)
    return [
        WeightPlace(name=weight.name, size_bytes=weight.size_bytes, stages=stages)
        for weight, stages in stages_of.items()
    ]


def fill_and_drain(costs: Sequence[float]) -> MicroBatchSchedule:
    """A fill-and-drain schedule for inference, after GPipe's forward pass.

    The stages move in step: stage `s` runs micro-batch `m` at tick `s + m`. So no queue grows in
    front of a slow stage, and only a value that skips stages has to wait.
    """
    stages = len(costs)
    count = _MICRO_BATCHES_PER_STAGE * stages
    ticks = count + stages - 1
    elapsed = math.fsum(max(costs[max(tick - count + 1, 0) : tick + 1]) for tick in range(ticks))
    balanced = (stages - 1) / ticks
    bubble = 1 - count * math.fsum(costs) / (stages * elapsed) if elapsed else balanced
    return MicroBatchSchedule(
        micro_batches=count,
        ticks=ticks,
        bubble=bubble,
        balanced_bubble=balanced,
        summary=(
            f"{count} micro-batches of the given sizes fill and drain the pipeline in {ticks} "
            f"ticks. {_MICRO_BATCHES_PER_STAGE} for each stage keep the bubble of equally costly "
            f"stages under a fifth, here {balanced:.0%}. At these stages' costs it is {bubble:.0%}."
        ),
    )


def _waiting_copies(maker: int, reader: int) -> int:
    """How many micro-batches' copies of a value are under way between these two stages."""
    return reader - maker - 1
