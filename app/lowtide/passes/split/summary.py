"""Describes a cut for the result: its stages, where its weights lie, and its schedule."""

import math
from collections import defaultdict
from collections.abc import Sequence

from lowtide.contract.split import MicroBatchSchedule, Split, SplitStage, WeightPlace
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.passes.split.analysis import Weight
from lowtide.passes.split.cuts import Cut

_MICRO_BATCHES_PER_STAGE = 4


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
