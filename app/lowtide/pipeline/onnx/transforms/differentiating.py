"""The option `gradient`: the joint graph takes the model's place as the reference."""

from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.wording import counted
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.facts import Array, Fact
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.trained import without_defaults
from lowtide.passes.gradient import GRADIENT_SUFFIX, export_warnings, with_gradients
from lowtide.passes.gradient.joint import Backward, whole_batch
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.sizing import sized
from lowtide.pipeline.onnx.subject import Subject


def differentiated(context: Context, forward: Subject) -> Subject:
    if (output := context.options.gradient) is None:
        return forward
    with context.stage("gradient") as stage:
        subject = joint_subject(context, forward, whole_batch)
        graph = forward.unfrozen.ir.graph
        added = map(name_of, subject.model.ir.graph.outputs[len(graph.outputs) :])
        weights = {n.removesuffix(GRADIENT_SUFFIX) for n in added if n.endswith(GRADIENT_SUFFIX)}
        context.warn(*export_warnings(graph, weights))
        stage.summary = (
            f"Added the gradients of {output} for {counted(len(weights), 'weight')}, "
            f"at opset {opset_of(subject.model)}."
        )
        context.passes.apply("gradient")
        stage.leaves(subject.model, subject.peak_bytes(subject.model))
    return replace(subject, forward=forward)


def joint_subject(context: Context, forward: Subject, backward: Backward) -> Subject:
    options = context.options
    assert options.gradient is not None
    joint, trained = without_defaults(
        with_gradients(
            forward.unfrozen,
            forward.facts,
            options.gradient,
            options.gradient_weights,
            options.learning_rate,
            backward,
        )
    )
    inputs = {**forward.inputs, **{name: _fact(each) for name, each in trained.items()}}
    sample = forward.given_sample and forward.given_sample | trained
    return sized(context, joint, inputs, sample, forward.trained | trained)


def _fact(array: Array) -> Fact:
    return Fact(ir.DataType.from_numpy(array.dtype), array.shape)
