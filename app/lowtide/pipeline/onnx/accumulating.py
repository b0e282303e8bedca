"""The option `accumulate`: the joint graph is made again, with a loop over micro-batches."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.results import Verification
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import all_nodes, draws_numbers
from lowtide.passes.accumulate import MicroBatches
from lowtide.passes.accumulate.places import DRAWN_ALIKE
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Rejected
from lowtide.pipeline.onnx.differentiating import joint_subject
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.transformed import open_bench, runnable, unchecked, with_check
from lowtide.runtime.ort.session import RunFailed

_MOST_ROUNDING = 1e-2
"""The whole batch's own sums are no exact oracle: they round more, the more terms they have."""

_SAME_PEAK = (
    "Accumulating does not lower this model's peak: its gradients, their running sums and its "
    "outputs outweigh the activations of the batch."
)


def accumulated(context: Context, whole: Subject) -> Subject:
    if context.options.accumulate == 1:
        return whole
    assert whole.forward is not None
    with context.stage("accumulate") as stage:
        backward = MicroBatches(context.options.accumulate)
        subject = joint_subject(context, whole.forward, backward)
        check = _checked(context, whole, subject.unfrozen)
        context.warn(*filter(None, [check.reason]))
        context.passes.apply("accumulate")
        stage.summary = backward.summary
        stage.leaves(subject.model, peak_bytes := subject.peak_bytes(subject.model))
        if peak_bytes >= whole.peak_bytes(whole.model):
            context.warn(_SAME_PEAK)
    return with_check(subject, whole, check)


def _checked(context: Context, whole: Subject, looped: OnnxModel) -> Verification:
    reference, calm = runnable(context, whole), _without_draws(whole.unfrozen)
    notes = " at smaller sizes" if reference is not whole else ""
    if calm is not whole.unfrozen:
        reference = replace(reference, model=calm, unfrozen=calm)
        notes += ", with random draws switched off"
    with ExitStack() as sessions:
        if isinstance(bench := open_bench(context, reference, sessions), RunFailed):
            return unchecked("Accumulating", bench)
        usual, bench.tolerance = bench.tolerance, _MOST_ROUNDING
        try:
            error = bench.verify(_without_draws(looped))
        except Rejected as rejection:
            raise BadInput(
                f"The micro-batches don't give the whole batch's results. {rejection} The model "
                "may mix its examples: leave out the option accumulate."
            ) from None
    if error > usual:
        context.warn(
            f"The micro-batches differ from the whole batch by {error:.1e} of an output's "
            f"magnitude, where {usual:g} is usual. Long sums round otherwise when they are split."
        )
    method = (
        f"The micro-batches ran beside the whole batch in onnxruntime{notes}, and differed by "
        f"{error:.1e}, with a tolerance of {_MOST_ROUNDING if error > usual else usual:g}."
    )
    return Verification(status="passed", max_error=error, method=method)


def _without_draws(model: OnnxModel) -> OnnxModel:
    """A micro-batch draws other numbers than its rows of the whole batch would."""

    def drawing(each: OnnxModel) -> list[ir.Node]:
        return [n for n in all_nodes(each.ir) if n.op_type in DRAWN_ALIKE and draws_numbers(n)]

    if not drawing(model):
        return model
    calm = clone_model(model)
    names = FreshNames(calm.ir.graph)
    for node in drawing(calm):
        if node.op_type == "Dropout":
            off = ir.node("Constant", (), {"value": ir.tensor(np.array(False))})
            off.name = off.outputs[0].name = names.like("off")
            node.prepend(off)
            node.replace_input_with(2, off.outputs[0])
        else:
            dtype = node.attributes.get_int("dtype")
            node.op_type = "Cast" if dtype else "Identity"
            node.attributes.clear()
            node.attributes.update({"to": ir.AttrInt64("to", dtype)} if dtype else {})
    return calm
