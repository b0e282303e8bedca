"""Finds the inputs that hold a training graph's batch."""

from collections.abc import Mapping
from contextlib import suppress

import onnx_ir as ir

from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.accumulate.flow import Flow, Survey, Unsplittable, ancestors, follow_batch
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.gradient.backward import varying_with
from lowtide.passes.gradient.joint import Training

_Axes = Mapping[ir.Value, int]


def find_flow(
    training: Training, known: Mapping[str, TensorInfo], loss: ir.Value
) -> tuple[Survey, Flow]:
    """An input may be as long as the batch by chance, so a smaller one may be left whole."""
    model = training.model.ir
    for_loss = ancestors([loss])
    axes = _batch_axes(training, known, for_loss)
    sizes = Sizes.of(model, known, known, alike=axes)
    learned = varying_with(
        model.graph, training.sources, lambda v: tensor.dtype if (tensor := sizes.get(v)) else None
    )
    survey = Survey(model.graph, sizes, training.writer.opset, learned, for_loss)
    leader = next(iter(axes))
    batch = sizes[leader].shape[axes[leader]]
    try:
        return survey, follow_batch(survey, batch, axes)
    except Unsplittable:
        for spared in list(axes)[1:]:
            with suppress(Unsplittable):
                flow = follow_batch(survey, batch, {v: a for v, a in axes.items() if v != spared})
                if not _meets_weights_whole(survey, flow, spared):
                    return survey, flow
        raise


def _batch_axes(
    training: Training, known: Mapping[str, TensorInfo], for_loss: set[ir.Value]
) -> _Axes:
    """The largest input first. An axis that is named so is the batch, and otherwise the first."""
    inputs = real_inputs(training.model.ir)
    if others := [value for value in inputs if not isinstance(value.type, ir.TensorType)]:
        raise Unsplittable(f"the input {others[0].name} is no tensor.")
    env = {value: known[name_of(value)] for value in inputs}
    axes = {value: _named_axis(value) or 0 for value, info in env.items() if info.rank}
    if not (read := [value for value in axes if value in for_loss]):
        raise Unsplittable("the loss reads no input that has an axis.")
    data = [value for value in read if value not in training.sources] or read
    named = [value for value in data if _named_axis(value) is not None]
    lengths = {value: env[value].shape[axis] for value, axis in axes.items()}

    def likelihood(value: ir.Value) -> tuple[bool, int]:
        return lengths[value] > 1, sum(lengths[other] == lengths[value] for other in data)

    leader = max(named or data, key=likelihood)
    alike = (value for value in axes if lengths[value] == lengths[leader])
    batched = [value for value in alike if value in data or value not in training.sources]
    return {value: axes[value] for value in sorted(batched, key=lambda v: -env[v].elements)}


def _named_axis(value: ir.Value) -> int | None:
    named = (axis for axis, size in enumerate(value.shape or ()) if "batch" in str(size).lower())
    return next(named, None)


def _meets_weights_whole(survey: Survey, flow: Flow, spared: ir.Value) -> bool:
    """Then it holds examples after all, as the second tower's input of a contrastive loss does."""
    whole = survey.learned - flow.places.keys() - flow.totals
    return spared in ancestors(whole)
