"""The option `gradient`: the joint graph takes the model's place as the reference."""

import onnx_ir as ir

from lowtide.contract.wording import counted
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.facts import Array, Fact
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.trained import without_defaults
from lowtide.passes.gradient import GRADIENT_SUFFIX, export_warnings, with_gradients
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject, sized


def differentiated(context: Context, subject: Subject) -> Subject:
    options, forward = context.options, subject.unfrozen
    if options.gradient is None:
        return subject
    with context.stage("gradient") as stage:
        joint, trained = without_defaults(
            with_gradients(
                forward,
                subject.facts,
                options.gradient,
                options.gradient_weights,
                options.learning_rate,
            )
        )
        inputs = {**subject.inputs, **{name: _fact(each) for name, each in trained.items()}}
        sample = subject.given_sample and subject.given_sample | trained
        added = map(name_of, joint.ir.graph.outputs[len(forward.ir.graph.outputs) :])
        weights = {n.removesuffix(GRADIENT_SUFFIX) for n in added if n.endswith(GRADIENT_SUFFIX)}
        context.warn(*export_warnings(forward.ir.graph, weights))
        stage.summary = (
            f"Added the gradients of {options.gradient} for {counted(len(weights), 'weight')}, "
            f"at opset {opset_of(joint)}."
        )
        subject = sized(context, joint, inputs, sample, subject.trained | trained)
        context.passes.apply("gradient")
        stage.leaves(subject.model, subject.peak_bytes(subject.model))
    return subject


def _fact(array: Array) -> Fact:
    return Fact(ir.DataType.from_numpy(array.dtype), array.shape)
