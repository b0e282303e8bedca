"""The option `constants`: inputs become constants, and that model is the reference.

It comes before sizing, because shapes may follow from a constant, and a generated value in its
place might not even run.
"""

import numpy as np
import onnx_ir as ir

from lowtide.contract.errors import BadInput, BadOption
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.interface import DeclaredInput, declared_input
from lowtide.graph.onnx.sample_files import by_input, converted
from lowtide.graph.onnx.structure import FreshNames, name_of
from lowtide.graph.onnx.tensor_info import Array, Feeds
from lowtide.pipeline.job import Job


def specialised(
    job: Job, model: OnnxModel, sample: Feeds | None
) -> tuple[OnnxModel, Feeds | None, Feeds]:
    """The model and the sample, each without the inputs that are constants now, and those."""
    if not (constants := job.options.constants):
        return model, sample, {}
    with job.stage("specialise") as stage:
        known = by_input(sample or {}, model, job.warn)
        model = clone_model(model)
        inputs = {name_of(value): value for value in model.ir.graph.inputs}
        fixed: Feeds = {}
        for name, given in constants.items():
            if name not in inputs:
                raise BadOption(f"The model has no input {name!r}. {suggestion(name, inputs)}")
            fixed[name] = _array(inputs[name], given, known)
            _fix(model.ir.graph, inputs[name], fixed[name])
        stage.leaves(model, None)
        stage.summary = f"Made {listing(list(constants))} constant."
    return model, {name: array for name, array in known.items() if name not in fixed} or None, fixed


def _array(value: ir.Value, given: object, sample: Feeds) -> Array:
    if not isinstance(value.type, ir.TensorType):
        raise BadOption(f"Option constants names {value.name}, which is no tensor. Leave it out.")
    declared = declared_input(value)
    name = declared.name
    if given is not None:
        return _given(np.array(given), declared)
    if name in sample:
        declared.check_shape(sample[name].shape, "The sample")
        return converted(sample[name], declared)
    if value.const_value is None:
        raise BadOption(
            f"Option constants takes {name} from the sample, which has no such array. "
            f"Give {name} a value in that option, or send it in the sample inputs."
        )
    return value.const_value.numpy()


def _given(array: Array, declared: DeclaredInput) -> Array:
    """A bare number will do for an input of any rank that may have one element."""
    dimensions = declared.dimensions or ()
    if array.ndim == 0 and all(size == 1 for size in dimensions if isinstance(size, int)):
        array = array.reshape([1] * len(dimensions))
    declared.check_shape(array.shape, "Option constants")
    try:
        return converted(array, declared)
    except BadInput:
        raise BadOption(
            f"Option constants gives {declared.name} a value that its type, "
            f"{declared.dtype.name.lower()}, can't hold. Give one that it can."
        ) from None


def _fix(graph: ir.Graph, value: ir.Value, array: Array) -> None:
    """As a node's result, so that nothing takes it for a weight to be trained."""
    graph.inputs.remove(value)
    graph.initializers.pop(name_of(value), None)
    value.const_value, value.shape = None, ir.Shape(array.shape)
    tensor = (
        ir.StringTensor(np.strings.encode(array.astype(str), "utf-8"))
        if value.dtype == ir.DataType.STRING
        else ir.Tensor(array, value.dtype)
    )
    name = FreshNames(graph).like(f"{value.name}:constant")
    constant = ir.node("Constant", [], {"value": tensor}, outputs=[value], name=name)
    if len(graph):
        graph.insert_before(graph[0], constant)
    else:
        graph.append(constant)
