"""The same model in another form: at a later or an earlier opset, or without local functions."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from lowtide.contract.wording import listing
from lowtide.graph.onnx.adapters import NotConvertible, keep_meanings, spell_out_broadcasting
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.loading.normal_form import normalize
from lowtide.graph.onnx.maps import deserialize, serialize
from lowtide.graph.onnx.operators import all_nodes, is_standard
from lowtide.graph.onnx.schemas import BROADCASTING_OPSET, same_meaning
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import UNLISTED_WEIGHTS_IR_VERSION
from lowtide.graph.onnx.tensor_info import TensorInfo

__all__ = [
    "NotConvertible",
    "inlined",
    "opset_of",
    "relabelled",
    "upgraded",
    "with_modern_broadcasting",
]


_MOST_COPIED_BYTES = 1024


def opset_of(model: OnnxModel) -> int:
    return model.ir.opset_imports.get("", 0)


def inlined(model: OnnxModel, which: Callable[[ir.Function], bool] = lambda _: True) -> OnnxModel:
    if not any(map(which, model.ir.functions.values())):
        return model
    clone = clone_model(model)
    try:
        InlinePass(criteria=which)(clone.ir)
    except (ir.passes.PassError, ir.passes.InvariantError, ValueError, RuntimeError) as error:
        raise NotConvertible(f"Its functions could not be inlined: {error}") from None
    normalize(clone.ir)
    return clone


def with_modern_broadcasting(model: OnnxModel, inputs: Mapping[str, TensorInfo]) -> OnnxModel:
    """At opset 7 or later. That step needs every shape, and keeps nothing of them but ranks."""
    if not 0 < opset_of(model) < BROADCASTING_OPSET:
        return model
    model = upgraded(model, BROADCASTING_OPSET - 1)
    outline = model.ir.clone()
    for value, info in infer_shapes(outline, inputs).items():
        value.type, value.shape = ir.TensorType(info.dtype), ir.Shape(info.shape)
    spell_out_broadcasting(outline.graph)
    return _converted(model, outline, BROADCASTING_OPSET)


def upgraded(model: OnnxModel, opset: int) -> OnnxModel:
    return model if opset_of(model) >= opset else _converted(model, model.ir.clone(), opset)


def _converted(model: OnnxModel, outline: ir.Model, opset: int) -> OnnxModel:
    """By onnx's converter, mended where it changes a meaning.

    It sees large weights and defaults only as inputs, so it copies and assumes nothing of them.
    """
    outline.ir_version = max(outline.ir_version, UNLISTED_WEIGHTS_IR_VERSION)
    weights = outline.graph.initializers
    hidden = {
        name: tensor
        for name, value in weights.items()
        if (tensor := value.const_value) is not None
        and (tensor.nbytes > _MOST_COPIED_BYTES or value.is_graph_input())
    }
    for name in hidden:
        if not (value := weights.pop(name)).is_graph_input():
            outline.graph.inputs.append(value)
        value.const_value = None
    try:
        proto = onnx.version_converter.convert_version(serialize(outline), opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        raise NotConvertible(f"onnx can't convert it from opset {opset_of(model)}.") from None
    converted = deserialize(proto)
    for value in converted.graph.inputs:
        if value.name in hidden:
            value.const_value = hidden[value.name]
            converted.graph.register_initializer(value)
    keep_meanings(converted.graph, model.ir.graph, opset_of(model), opset)
    _restore_interface(converted, model.ir)
    normalize(converted)
    return replace(model, ir=converted)


def relabelled(model: OnnxModel, opset: int, ir_version: int) -> OnnxModel:
    """The same nodes under earlier versions, if each operator is defined alike in both."""
    changed = {
        node.op_type
        for node in all_nodes(model.ir)
        if is_standard(node) and not same_meaning(node.op_type, opset, opset_of(model))
    }
    if changed:
        raise NotConvertible(f"{listing(sorted(changed))} changed after opset {opset}.")
    clone = clone_model(model)
    clone.ir.ir_version = ir_version
    for imports in (
        clone.ir.opset_imports,
        *(f.opset_imports for f in clone.ir.functions.values()),
    ):
        if "" in imports:
            imports[""] = opset
    return clone


def _restore_interface(converted: ir.Model, original: ir.Model) -> None:
    """The converter fills in shapes and drops metadata."""
    inputs, graph = original.graph.inputs, converted.graph
    by_name = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    graph.inputs.extend(by_name[value.name] for value in inputs)
    pairs = zip((*graph.inputs, *graph.outputs), (*inputs, *original.graph.outputs), strict=True)
    for new, old in pairs:
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
    converted.metadata_props.update(original.metadata_props)
    graph.metadata_props.update(original.graph.metadata_props)
