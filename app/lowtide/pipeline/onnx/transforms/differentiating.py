"""The option `gradient`: the joint graph takes the model's place as the reference."""

from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.options import Options
from lowtide.contract.results import TrainedWeights
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.defaults import with_defaults, without_defaults
from lowtide.graph.onnx.tensor_info import Array, TensorInfo
from lowtide.passes.gradient import default_weights, export_warnings, with_gradients
from lowtide.passes.gradient.joint import Backward, whole_batch
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.sizing import sized
from lowtide.pipeline.onnx.subject import Subject


def differentiated(context: Context, forward: Subject) -> Subject:
    if (output := context.options.gradient) is None:
        return forward
    with context.stage("gradient") as stage:
        context.weights = weights = _weights(context.options, forward, output)
        subject = joint_subject(context, forward, whole_batch)
        context.warn(*export_warnings(forward.unfrozen.ir.graph, set(weights.trained)))
        added = f"Added the gradients of {output}, at opset {opset_of(subject.model)}."
        stage.summary = " ".join([added, *weights.sentences()])
        context.passes.apply("gradient")
        stage.leaves(subject.model, subject.peak_bytes(subject.model))
    return replace(subject, forward=forward)


def _weights(options: Options, forward: Subject, output: str) -> TrainedWeights:
    if options.gradient_weights:
        return TrainedWeights(trained=list(dict.fromkeys(options.gradient_weights)))
    # A sample that overrides a weight does not change what is trained.
    model = with_defaults(forward.unfrozen, forward.trained)
    return default_weights(model, forward.env, output)


def joint_subject(context: Context, forward: Subject, backward: Backward) -> Subject:
    options = context.options
    assert options.gradient is not None
    assert context.weights is not None
    joint, trained = without_defaults(
        with_gradients(
            forward.unfrozen,
            forward.env,
            options.gradient,
            context.weights.trained,
            options.learning_rate,
            backward,
        )
    )
    inputs = {**forward.inputs, **{name: _info(each) for name, each in trained.items()}}
    sample = forward.given_sample and forward.given_sample | trained
    return sized(context, joint, inputs, sample, forward.trained | trained)


def _info(array: Array) -> TensorInfo:
    return TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape)
