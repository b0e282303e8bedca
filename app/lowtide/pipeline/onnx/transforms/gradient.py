"""The option `gradient`: the joint graph takes the model's place as the reference."""

from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.options import Options
from lowtide.contract.results import TrainedWeights
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.defaults import with_defaults, without_defaults
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import default_weights, export_warnings, with_gradients
from lowtide.passes.gradient.joint import Backward, whole_batch
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import Reference, sized


def differentiated(job: Job, forward: Reference) -> Reference:
    if (output := job.options.gradient) is None:
        return forward
    with job.stage("gradient") as stage:
        weights = _weights(job.options, forward, output)
        reference = joint_reference(job, forward, weights, whole_batch)
        job.warn(*export_warnings(forward.unfrozen.ir.graph, set(weights.trained)))
        added = f"Added the gradients of {output}, at opset {opset_of(reference.model)}."
        stage.summary = " ".join([added, *weights.sentences()])
        stage.leaves(reference.model, reference.peak_bytes)
    return replace(reference, forward=forward)


def _weights(options: Options, forward: Reference, output: str) -> TrainedWeights:
    if options.gradient_weights:
        return TrainedWeights(trained=list(dict.fromkeys(options.gradient_weights)))
    # A sample that overrides a weight does not change what is trained.
    model = with_defaults(forward.unfrozen, forward.trained)
    return default_weights(model, forward.env, output)


def joint_reference(
    job: Job, forward: Reference, weights: TrainedWeights, backward: Backward
) -> Reference:
    options = job.options
    assert options.gradient is not None
    joint, trained = without_defaults(
        with_gradients(
            forward.unfrozen,
            forward.env,
            options.gradient,
            weights.trained,
            options.learning_rate,
            backward,
        )
    )
    added = {n: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for n, a in trained.items()}
    inputs = {**forward.inputs, **added}
    sample = forward.given_sample and forward.given_sample | trained
    return replace(sized(job, joint, inputs, sample, forward.trained | trained), weights=weights)
