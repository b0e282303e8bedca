"""The reference: the user's model at the sizes asked for, after the transforms asked for.

Every shape comes from inference or else from one run. Random operators draw in the file's order,
once each: lowering chains them and marks them as not to be recomputed, no axis rule, kernel or
simplification takes one in, and `check_effects` holds each delivered model to that.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.results import TrainedWeights, Verification
from lowtide.contract.slices import OutputSlice
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.annotations import annotate, borne_out, declare_scan_outputs, type_outputs
from lowtide.graph.onnx.files import InvalidModel, OnnxModel
from lowtide.graph.onnx.interface import unfeedable_inputs
from lowtide.graph.onnx.operators import draws_numbers, with_nested
from lowtide.graph.onnx.sample_files import read_arrays
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.sizes import check_shapes, freeze, is_dynamic
from lowtide.graph.onnx.symbolic import prove_shapes, speculate_shapes
from lowtide.graph.onnx.tensor_info import Feeds, TensorInfo
from lowtide.passes.onnx_program import SizedModel
from lowtide.pipeline.admission import admit, old_enough, portably_versioned
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.capacity import refuse_runaway, too_large_to_measure
from lowtide.pipeline.onnx.transforms.constants import specialised
from lowtide.runtime.ort.failures import RunFailed, TooLarge, Unsupported
from lowtide.runtime.ort.trace import is_sized_by_data, trace_shapes


@dataclass(frozen=True)
class Slicing:
    """What the option `slices` made of a reference. Its two models are not frozen."""

    slices: tuple[OutputSlice, ...]
    whole: "Reference"
    early: SizedModel
    late: SizedModel
    """It computes the whole outputs, and then slices them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reference(SizedModel):
    unfrozen: OnnxModel
    """What is measured as "before". Frozen shapes alone can cost onnxruntime a third more memory,
    and a gain over that would flatter the result. With `slices` its outputs are still whole, so
    only `plain` may be delivered in its place."""
    obstacle: RunFailed | None = None
    """Why the model is not to be run at these sizes, if that is known before measuring it."""
    trained: Feeds = field(default_factory=dict)
    """The defaults that were taken out of `model`: of trained weights, and overridden ones."""
    constants: Feeds = field(default_factory=dict)
    """The inputs of the file that the option `constants` has fixed."""
    forward: "Reference | None" = None
    """What a joint graph was made from."""
    weights: TrainedWeights | None = None
    slicing: Slicing | None = None
    checks: tuple[Verification, ...] = ()
    """Of the transforms that led here."""

    @property
    def is_frozen(self) -> bool:
        return self.whole.model is not self.unfrozen

    @property
    def whole(self) -> "Reference":
        """What is planned as "before"."""
        return self.slicing.whole if self.slicing else self

    @cached_property
    def dynamic(self) -> SizedModel:
        return self.whole.dynamic if self.slicing else self.rewritten(self.unfrozen)

    @property
    def thawed(self) -> SizedModel:
        """`model` as it was before freezing."""
        return self.slicing.early if self.slicing else self.dynamic

    @property
    def plain(self) -> SizedModel:
        """The least change to `unfrozen` that gives the outputs that were asked for."""
        return self.slicing.late if self.slicing else self.dynamic

    @property
    def slices(self) -> tuple[OutputSlice, ...]:
        return self.slicing.slices if self.slicing else ()

    def starts(self, *, may_freeze: bool) -> list[SizedModel]:
        """For the search, which takes the next if no rewrite of one will do."""
        first = [self] if may_freeze and self.is_frozen else []
        thawed = self.thawed if self.is_frozen else self
        return [*first, thawed, *[self.plain] * (self.plain.model is not thawed.model)]

    def sample(self, seed: int) -> Feeds:
        return self.given_sample or generate_sample(self.model, self.inputs, seed) | self.trained


def size_model(job: Job, model: OnnxModel) -> Reference:
    arrays = read_arrays(job.inputs) if job.inputs else None
    model, arrays, constants = specialised(job, model, arrays)
    with job.stage("size") as stage:
        given = admit(model, arrays, job.options, job.warn)
        model = (portably_versioned if job.options.portable else old_enough)(given.model, job.warn)
        declare_scan_outputs(model.ir)
        reference = sized(job, model, given.inputs, given.sample, given.trained)
        stage.leaves(reference.model, reference.peak_bytes)
        values = counted(len(reference.env), "value")
        stage.summary = f"Sized {values} for {_shapes_text(given.inputs)}."
    return replace(reference, constants=constants) if constants else reference


def sized(
    job: Job,
    unfrozen: OnnxModel,
    inputs: Mapping[str, TensorInfo],
    sample: Feeds | None,
    trained: Feeds,
) -> Reference:
    freezes = job.options.freeze_shapes and is_dynamic(unfrozen)
    model = freeze(unfrozen, inputs) if freezes else unfrozen
    reference = Reference(model, inputs, sample, unfrozen=unfrozen, trained=trained)
    check_shapes(reference.env)
    _type_outputs(job, reference)
    try:
        if obstacle := _unfed(model) or too_large_to_measure(reference, job.threads):
            reference = replace(reference, obstacle=obstacle)
        else:
            traced, tracer = _trace(job, reference, reference), partial(_try_trace, job, reference)
            reference = replace(reference, traced=traced, tracer=tracer)
    except (Unsupported, TooLarge) as failure:
        refuse_runaway(reference, failure)
        reference = replace(reference, obstacle=failure)
    except RunFailed as failure:
        raise does_not_run(reference, failure) from None
    if unknown := unresolved(model.ir, reference.env):
        job.warn(f"The sizes of {listing(unknown)} are unknown, so plans leave them out.")
    _restore_annotations(reference)
    return reference


def describe_reference(job: Job, reference: Reference) -> None:
    """The stages `inline` and `effects`. The reference keeps its own functions."""
    if functions := len(reference.model.ir.functions):
        with job.stage("inline") as stage:
            if reference.flat is reference:
                stage.summary = "The functions can't be inlined, so no pass looks inside them."
            else:
                stage.leaves(reference.flat.model, None)
                stage.summary = f"Inlined {counted(functions, 'function')}."
    if draws := _draws(reference.flat.model):
        with job.stage("effects") as stage:
            stage.summary = (
                f"Keeping {counted(len(draws), 'random operator')} in order, with none repeated "
                f"or merged: {listing(draws)}."
            )


def check_effects(rewritten: OnnxModel, reference: Reference) -> None:
    """A rewrite may lose only operators that never run, or whose numbers nothing reads."""
    if not (before := _draws(reference.flat.model)):
        return
    place = {name: at for at, name in enumerate(before)}
    after = [name for name in _draws(rewritten) if name in place]
    if extra := _kinds(rewritten) - _kinds(reference.flat.model):
        raise InvalidModel(f"The rewritten model repeats {listing(list(extra))}.")
    if after != sorted(after, key=place.__getitem__):
        raise InvalidModel(f"The rewritten model draws in another order: {listing(after)}.")


def _draws(model: OnnxModel) -> list[str]:
    return [str(node.name) for node in _random(model)]


def _kinds(model: OnnxModel) -> Counter[str]:
    return Counter(node.op_type for node in _random(model))


def _random(model: OnnxModel) -> list[ir.Node]:
    nodes = (inner for node in model.ir.graph for inner in with_nested(node))
    return list(filter(draws_numbers, nodes))


def does_not_run(reference: Reference, failure: RunFailed) -> BadInput:
    if reference.given_sample:
        fix = "Check the model, and that the sample's sizes and values suit it."
        return BadInput(f"onnxruntime can't run the model on the sample inputs: {failure} {fix}")
    fix = "Check the model and the sizes, or send sample inputs as an .npz."
    return BadInput(f"onnxruntime can't run the model on generated inputs: {failure} {fix}")


def _shapes_text(inputs: Mapping[str, TensorInfo]) -> str:
    shapes = [f"{name} {'x'.join(map(str, f.shape)) or 'scalar'}" for name, f in inputs.items()]
    return listing(shapes) or "no input"


def _type_outputs(job: Job, reference: Reference) -> None:
    env = list(map(reference.env.get, reference.model.ir.graph.outputs))
    for each in (reference.unfrozen, reference.model):
        job.warn(*type_outputs(each.ir, env))


def _unfed(model: OnnxModel) -> Unsupported | None:
    if names := unfeedable_inputs(model.ir):
        return Unsupported(f"lowtide can't feed {listing(names)}: no array stands for a map.")
    return None


def _restore_annotations(reference: Reference) -> None:
    """A size that holds only for the sample would be stale in a dynamic model's next run."""
    model = reference.unfrozen
    if not model.declared:
        return
    env = reference.dynamic.env
    shapes = speculate_shapes(model.ir, env, prove_shapes(model.ir, env))
    annotations = borne_out(model.ir, model.declared, shapes)
    for each in (model, reference.model):
        annotate(each.ir, annotations)


def _trace(job: Job, reference: Reference, sized: SizedModel) -> dict[str, TensorInfo]:
    """The shapes that depend on data, in the reference or a rewrite, as the sample has them."""
    model, env = sized.model, sized.env
    if not (unknown := unresolved(model.ir, env)):
        return {}
    job.report(f"Running the model to size {counted(len(unknown), 'value')}.")
    sample = reference.sample(job.options.seed)
    values = ir.convenience.create_value_mapping(model.ir.graph)
    seen = dict(sized.traced)
    # The first round is cheap, and mostly enough.
    for is_probed in (is_sized_by_data, lambda _: True):
        if names := [name for name in unresolved(model.ir, env) if is_probed(values[name])]:
            seen |= trace_shapes(model, sample, names, job.scratch)
            env = infer_shapes(model.ir, sized.inputs, seen)
    return {name: env[values[name]] for name in unknown if values[name] in env}


def _try_trace(job: Job, reference: Reference, sized: SizedModel) -> dict[str, TensorInfo]:
    with suppress(RunFailed):
        return _trace(job, reference, sized)
    return {}
