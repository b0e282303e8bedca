"""A cut, as the result tells it."""

from collections import defaultdict
from collections.abc import Sequence

from lowtide.contract.split import Split, SplitStage, WeightPlace
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.passes.split.cutting import Cut
from lowtide.passes.split.holdings import Weight
from lowtide.passes.split.timetable import fill_and_drain, waiting_copies


def describe(cut: Cut, models: Sequence[OnnxModel]) -> Split:
    stages = []
    makers: dict[str, int] = {}
    for at, (part, model) in enumerate(zip(cut.parts, models, strict=True)):
        inputs = list(map(name_of, real_inputs(model.ir)))
        outputs = list(map(name_of, model.ir.graph.outputs))
        waiting_bytes = sum(
            cut.anatomy.size_bytes[name] * waiting_copies(makers[name], at)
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
    homes: defaultdict[Weight, list[int]] = defaultdict(list)
    for at, part in enumerate(cut.parts):
        for weight in sorted(part.weights, key=lambda each: (-each.size_bytes, each.name)):
            homes[weight].append(at)
    return [
        WeightPlace(name=weight.name, size_bytes=weight.size_bytes, stages=stages)
        for weight, stages in homes.items()
    ]
