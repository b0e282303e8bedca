"""The option `slices`: the model returns parts of its outputs, and computes only what those need.

It is the last transform, and makes no run of its own. The baseline still runs the model with whole
outputs, and numpy's slices of those answers are what the delivered file must give.
"""

from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.errors import BadInput, BadOption
from lowtide.contract.results import Verification
from lowtide.contract.slices import OutputSlice, parse_slice
from lowtide.contract.wording import counted, listing, suggestion
from lowtide.graph.onnx.conversion import NotConvertible, inlined, upgraded
from lowtide.graph.onnx.interface import shape_text
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.onnx_program import SizedModel
from lowtide.passes.slices import LEAST_OPSET, sliced_at_the_end, sliced_early
from lowtide.passes.slices.hoist import Hoisted
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import Reference, Slicing, sized


def sliced(job: Job, whole: Reference) -> Reference:
    if not (slices := tuple(map(parse_slice, job.options.slices))):
        return whole
    with job.stage("slices") as stage:
        for each in slices:
            _check(job, whole, each)
        source = _sliceable(whole)
        model, hoisted = sliced_early(source, slices)
        early = sized(job, model, whole.inputs, whole.given_sample, whole.trained)
        late = sliced_at_the_end(source, slices) if hoisted.nodes else early.dynamic
        stage.leaves(early.model, early.peak_bytes)
        stage.summary = _summary(slices, hoisted)
    method = f"The reference's outputs were whole, and numpy took {_spelled(slices)} of them."
    return replace(
        whole,
        model=early.model,
        traced=early.traced,
        tracer=early.tracer,
        slicing=Slicing(slices, whole, early.dynamic, late),
        checks=(*whole.checks, Verification(status="passed", method=method)),
    )


def _check(job: Job, whole: Reference, wanted: OutputSlice) -> None:
    outputs = {name_of(value): value for value in whole.model.ir.graph.outputs}
    if (value := outputs.get(name := wanted.output)) is None:
        raise BadOption(f"The model has no output {name!r} to slice. {_fix(wanted, outputs)}")
    if value.is_graph_input() or not isinstance(value.type, ir.TensorType | None):
        what = "also an input" if value.is_graph_input() else "no tensor"
        raise BadOption(f"Option slices names {name}, which is {what}. Leave that slice out.")
    if (info := whole.env.get(value)) is None:
        return
    has = f"{name} has the shape {shape_text(info.shape)} at the sizes asked for"
    if len(wanted.by_axis) > info.rank:
        raise BadOption(
            f"The slice {wanted} indexes more axes than there are: {has}. Give at most one index "
            "for each."
        )
    for axis, entry in wanted.by_axis.items():
        length = info.shape[axis]
        if isinstance(entry, int) and not -length <= entry < length:
            raise BadOption(
                f"The slice {wanted} is out of range along axis {axis % info.rank}: {has}. Give an "
                "index within that, a range, or larger sizes."
            )
        if isinstance(entry, slice) and length and not range(length)[entry]:
            job.warn(f"The slice {wanted} is empty: {has}.")


def _fix(wanted: OutputSlice, outputs: dict[str, ir.Value]) -> str:
    if str(wanted) in outputs:
        return f"Put the index after its whole name, as in '{wanted}[0]'."
    if wanted.output.rpartition("[")[0] in outputs:
        return "Put all its indices in one pair of brackets, with commas between them."
    return suggestion(wanted.output, outputs)


def _sliceable(whole: Reference) -> SizedModel:
    try:
        return whole.dynamic.rewritten(upgraded(inlined(whole.unfrozen), LEAST_OPSET))
    except NotConvertible as error:
        raise BadInput(
            f"The model's outputs can't be sliced. {error} Export it without functions, at opset "
            f"{LEAST_OPSET} or later."
        ) from None


def _summary(slices: tuple[OutputSlice, ...], hoisted: Hoisted) -> str:
    returned = f"The model returns {_spelled(slices)}."
    if not hoisted.nodes:
        return f"{returned} It slices at the end: no node could do less, or it would not pay."
    guarded = f", {hoisted.guarded_nodes:,} of them under guards" * bool(hoisted.guarded_nodes)
    return f"{returned} Only that part is computed in {counted(hoisted.nodes, 'node')}{guarded}."


def _spelled(slices: tuple[OutputSlice, ...]) -> str:
    return listing(list(map(str, slices)))
