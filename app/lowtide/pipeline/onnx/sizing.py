"""The size stage: every shape at the sizes asked for, by inference or else by a run."""

from collections.abc import Mapping
from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.annotations import annotate, borne_out, declare_scan_outputs, type_outputs
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import unfeedable_inputs
from lowtide.graph.onnx.sample_files import read_arrays
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.sizes import check_shapes, freeze, is_dynamic
from lowtide.graph.onnx.symbolic import prove_shapes, speculate_shapes
from lowtide.graph.onnx.tensor_info import Feeds, TensorInfo
from lowtide.pipeline.admitting import admit, old_enough
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.capacity import refuse_runaway, too_large_to_measure
from lowtide.pipeline.onnx.specialising import specialised
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.loader import RUN_TIMEOUT_SECONDS
from lowtide.runtime.ort.session import RunFailed, TooLarge, Unsupported
from lowtide.runtime.ort.trace import is_sized_by_data, trace_shapes


def size_model(context: Context, model: OnnxModel) -> Subject:
    arrays = read_arrays(context.inputs) if context.inputs else None
    model, arrays, constants = specialised(context, model, arrays)
    with context.stage("size") as stage:
        given = admit(model, arrays, context.options, context.warn)
        model = old_enough(given.model, context.warn)
        declare_scan_outputs(model.ir)
        subject = sized(context, model, given.inputs, given.sample, given.trained)
        stage.leaves(subject.model, subject.peak_bytes(subject.model))
        values = counted(len(subject.env), "value")
        stage.summary = f"Sized {values} for {shapes_text(given.inputs)}."
    return replace(subject, constants=constants)


def inline_functions(context: Context, subject: Subject) -> None:
    """For the passes that look inside functions. The reference keeps its own."""
    if functions := len(subject.model.ir.functions):
        with context.stage("inline") as stage:
            if subject.flat is subject.model:
                stage.summary = "The functions can't be inlined, so no pass looks inside them."
            else:
                stage.leaves(subject.flat, None)
                stage.summary = f"Inlined {counted(functions, 'function')}."


def sized(
    context: Context,
    unfrozen: OnnxModel,
    inputs: Mapping[str, TensorInfo],
    sample: Feeds | None,
    trained: Feeds,
) -> Subject:
    freezes = context.options.freeze_shapes and is_dynamic(unfrozen)
    model = freeze(unfrozen, inputs) if freezes else unfrozen
    check_shapes(env := infer_shapes(model.ir, inputs))
    obstacle = _unfed(model) or too_large_to_measure(model, env, context.options.threads)
    subject = Subject(model, unfrozen, inputs, sample, env, {}, obstacle, trained)
    _type_outputs(context, subject)
    try:
        subject = traced(context, subject)
    except (Unsupported, TooLarge) as failure:
        refuse_runaway(model, env, failure)
        subject = replace(subject, obstacle=failure)
    except RunFailed as failure:
        raise does_not_run(subject, failure) from None
    if unknown := unresolved(model.ir, subject.env):
        context.warn(f"The sizes of {listing(unknown)} are unknown, so plans leave them out.")
    _restore_annotations(subject)
    return subject


def shapes_text(inputs: Mapping[str, TensorInfo]) -> str:
    shapes = [f"{name} {'x'.join(map(str, f.shape)) or 'scalar'}" for name, f in inputs.items()]
    return listing(shapes) or "no input"


def _type_outputs(context: Context, subject: Subject) -> None:
    env = list(map(subject.env.get, subject.model.ir.graph.outputs))
    for each in (subject.unfrozen, subject.model):
        context.warn(*type_outputs(each.ir, env))


def _unfed(model: OnnxModel) -> Unsupported | None:
    if names := unfeedable_inputs(model.ir):
        return Unsupported(f"lowtide can't feed {listing(names)}: no array stands for a map.")
    return None


def _restore_annotations(subject: Subject) -> None:
    """A size that holds only for the sample would be stale in a dynamic model's next run."""
    model = subject.unfrozen
    if not model.declared:
        return
    env = infer_shapes(model.ir, subject.inputs, subject.traced)
    shapes = speculate_shapes(model.ir, env, prove_shapes(model.ir, env))
    annotations = borne_out(model.ir, model.declared, shapes)
    for each in (model, subject.model):
        annotate(each.ir, annotations)


def traced(context: Context, subject: Subject) -> Subject:
    """The subject with the shapes that depend on data, as they are for its sample."""
    if subject.obstacle or not (unknown := unresolved(subject.model.ir, subject.env)):
        return subject
    context.report(f"Running the model to size {counted(len(unknown), 'value')}.")
    sample = subject.sample(context.options.seed)
    model, env = subject.model, subject.env
    values = ir.convenience.create_value_mapping(model.ir.graph)
    seen: dict[str, TensorInfo] = {}
    # The first round is cheap, and mostly enough.
    for is_probed in (is_sized_by_data, lambda _: True):
        if names := [name for name in unresolved(model.ir, env) if is_probed(values[name])]:
            seen |= trace_shapes(
                model, sample, names, context.scratch, timeout_seconds=RUN_TIMEOUT_SECONDS
            )
            env = infer_shapes(model.ir, subject.inputs, seen)
    learned = {name: env[values[name]] for name in unknown if values[name] in env}
    return replace(subject, env=env, traced=learned)


def does_not_run(subject: Subject, failure: RunFailed) -> BadInput:
    if subject.given_sample:
        fix = "Check the model, and that the sample's sizes and values suit it."
        return BadInput(f"onnxruntime can't run the model on the sample inputs: {failure} {fix}")
    fix = "Check the model and the sizes, or send real inputs with --inputs sample.npz."
    return BadInput(f"onnxruntime can't run the model on generated inputs: {failure} {fix}")
