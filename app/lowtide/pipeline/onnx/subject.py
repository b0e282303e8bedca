"""The model that a job works on, at the sizes to optimize for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import counted, listing
from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.facts import Fact, Facts, Feeds
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.samples import generate_sample, read_sample
from lowtide.graph.onnx.shapes import infer_facts, unresolved
from lowtide.graph.onnx.sizes import freeze, is_dynamic, resolve_sizes
from lowtide.pipeline.context import Context
from lowtide.runtime.ort.session import RunFailed, TooLarge, Unsupported
from lowtide.runtime.ort.trace import trace_facts

RUN_TIMEOUT_SECONDS = 300.0


@dataclass(frozen=True)
class Subject:
    """The reference: the user's model after the transforms that they asked for."""

    model: OnnxModel
    unfrozen: OnnxModel
    """What is measured as "before". Frozen shapes alone can cost onnxruntime a third more memory,
    and a gain over that would flatter the result."""
    inputs: Mapping[str, Fact]
    given_sample: Feeds | None
    facts: Facts
    traced: Mapping[str, Fact]
    """What only a run could tell, by value name."""

    @property
    def is_fixed(self) -> bool:
        """Every shape is the same in every run."""
        return not is_dynamic(self.model) and not self.traced

    def sample(self, seed: int) -> Feeds:
        return self.given_sample or generate_sample(self.model, self.inputs, seed)

    def lowered(self, model: OnnxModel) -> CostGraph:
        """The cost graph of the reference or of a rewrite of it."""
        same = model is self.model
        return lower(model, self.facts if same else infer_facts(model.ir, self.inputs, self.traced))


def size_model(context: Context, model: OnnxModel) -> Subject:
    with context.stage("size") as stage:
        sample = read_sample(context.inputs, model) if context.inputs else None
        inputs = resolve_sizes(model, context.options, sample)
        unfrozen = model
        if context.options.freeze_shapes and is_dynamic(model):
            model = freeze(model, inputs)
        subject = Subject(model, unfrozen, inputs, sample, infer_facts(model.ir, inputs), traced={})
        try:
            subject = traced(context, subject)
        except (Unsupported, TooLarge):
            pass  # The baseline stage meets the same obstacle, and explains it.
        except RunFailed as failure:
            raise does_not_run(subject, failure) from None
        if unknown := unresolved(model.ir, subject.facts):
            context.warn(f"The sizes of {listing(unknown)} are unknown, so plans leave them out.")
        shapes = [f"{name} {'x'.join(map(str, f.shape)) or 'scalar'}" for name, f in inputs.items()]
        stage.summary = (
            f"Sized {counted(len(subject.facts), 'value')} for {listing(shapes) or 'no input'}."
        )
    return subject


def traced(context: Context, subject: Subject) -> Subject:
    """The subject with the shapes that depend on data, as they are for its sample."""
    if not (unknown := unresolved(subject.model.ir, subject.facts)):
        return subject
    context.report(f"Running the model to size {counted(len(unknown), 'value')}.")
    sample = subject.sample(context.options.seed)
    seen = trace_facts(
        subject.model, sample, unknown, context.scratch, timeout_seconds=RUN_TIMEOUT_SECONDS
    )
    return replace(subject, facts=infer_facts(subject.model.ir, subject.inputs, seen), traced=seen)


def does_not_run(subject: Subject, failure: RunFailed) -> BadInput:
    if subject.given_sample:
        fix = "Check the model, and that the sample's sizes and values suit it."
        return BadInput(f"onnxruntime can't run the model on the sample inputs: {failure} {fix}")
    fix = "Check the model and the sizes, or send real inputs with --inputs sample.npz."
    return BadInput(f"onnxruntime can't run the model on generated inputs: {failure} {fix}")
