"""Takes a model and its sample as they came, and gives them in a form that can be run."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.runtime import runtime_version
from lowtide.contract.wording import listing
from lowtide.graph.onnx.annotations import open_zero_dimensions
from lowtide.graph.onnx.conversion import (
    NotConvertible,
    opset_of,
    relabelled,
    with_modern_broadcasting,
)
from lowtide.graph.onnx.defaults import without_defaults
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.sample_files import Warn, by_input, checked_sample
from lowtide.graph.onnx.samples import resize_sample
from lowtide.graph.onnx.schemas import BROADCASTING_OPSET
from lowtide.graph.onnx.sizes import Sizes, resolve_ranges, whole_shapes
from lowtide.graph.onnx.structure import all_graphs, values_of
from lowtide.graph.onnx.tensor_info import Feeds
from lowtide.runtime.ort.session import loadable_ir_version, loadable_opset

_PORTABLE_OPSET, _PORTABLE_IR_VERSION, _LAST_PORTABLE_TYPE = 21, 10, ir.DataType.INT4


@dataclass(frozen=True)
class Admitted:
    model: OnnxModel
    inputs: Sizes
    sample: Feeds | None
    trained: Feeds


def admit(model: OnnxModel, arrays: Feeds | None, options: Options, warn: Warn) -> Admitted:
    model, trained = without_defaults(model, overridden=arrays or ())
    named = by_input(arrays or {}, model, lambda _: None, optional=trained)
    shapes = {name: array.shape for name, array in named.items()}
    for warning in open_zero_dimensions(model.ir, shapes | options.shapes):
        warn(warning)
    sample = None if arrays is None else checked_sample(arrays, model, trained, warn)
    ranges = resolve_ranges(model, options.dim_ranges, whole_shapes(model, options, sample or {}))
    inputs = ranges.at(ranges.top)
    if sample is not None:
        sample = _with_empty_cache(sample, ranges.at(ranges.sampled))
        if any(sample[name].shape != info.shape for name, info in inputs.items()):
            sample = resize_sample(model, sample, inputs)
    return Admitted(_new_enough(model, inputs, warn), inputs, sample, trained)


def _with_empty_cache(sample: Feeds, sizes: Sizes) -> Feeds:
    lacking = {name: info for name, info in sizes.items() if name not in sample}
    if filled := [name for name, info in lacking.items() if info.elements]:
        raise BadInput(
            f"The sample lacks {listing(filled)}. Only an empty cache may be left out, and these "
            "sizes call for a past. Give an array for every input."
        )
    return sample | {name: np.empty(f.shape, f.dtype.numpy()) for name, f in lacking.items()}


def _new_enough(model: OnnxModel, inputs: Sizes, warn: Warn) -> OnnxModel:
    problem = f"The model has opset {opset_of(model)}, and onnxruntime needs {BROADCASTING_OPSET}"
    try:
        converted = with_modern_broadcasting(model, inputs)
    except NotConvertible as error:
        warn(f"{problem} or later for most operators. {error} Export it at a later opset.")
        return model
    if converted is not model:
        warn(f"{problem} or later for most operators. The reference is onnx's conversion to that.")
    return converted


def portably_versioned(model: OnnxModel, warn: Warn) -> OnnxModel:
    """Under versions that onnxruntime 1.18 loads. Raises BadInput if it needs later ones."""
    own = opset_of(model), model.ir.ir_version
    opset, ir_version = min(own[0], _PORTABLE_OPSET), min(own[1], _PORTABLE_IR_VERSION)
    if (opset, ir_version) == own:
        return model
    problem = (
        f"The model has opset {own[0]} and IR version {own[1]}, and a portable one has at most "
        f"opset {_PORTABLE_OPSET} and IR version {_PORTABLE_IR_VERSION}."
    )
    try:
        if later := _later_types(model):
            raise NotConvertible(f"They lack {listing(later)}.")
        model = relabelled(model, opset, ir_version)
    except NotConvertible as error:
        fix = f"Export it at opset {opset}, or leave out the option portable."
        raise BadInput(f"{problem} {error} {fix}") from None
    warn(f"{problem} Its operators mean the same there, so it was given those.")
    return model


def _later_types(model: OnnxModel) -> list[str]:
    values = (value for graph in all_graphs(model.ir) for value in values_of(graph))
    dtypes = {value.dtype for value in values if value.dtype}
    return sorted(each.name for each in dtypes if each > _LAST_PORTABLE_TYPE)


def old_enough(model: OnnxModel, warn: Warn) -> OnnxModel:
    """Under versions that onnxruntime loads, if that changes the meaning of no node."""
    own = opset_of(model), model.ir.ir_version
    opset, ir_version = loadable_opset(own[0]), loadable_ir_version(own[1])
    if (opset, ir_version) == own:
        return model
    problem = (
        f"The model has opset {own[0]} and IR version {own[1]}, and onnxruntime "
        f"{runtime_version()} needs at most opset {opset} and IR version {ir_version} for it."
    )
    try:
        model = relabelled(model, opset, ir_version)
    except NotConvertible as error:
        warn(f"{problem} {error} Export it at opset {opset}.")
    else:
        warn(f"{problem} Its operators mean the same there, so it was given those.")
    return model
