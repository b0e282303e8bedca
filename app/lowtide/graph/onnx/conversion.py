"""The same model in another form: at a later or an earlier opset, or without local functions.

onnx's version converter changes the meaning of some operators, and those are mended or refused
here. An old operator means what onnxruntime computes for it, where onnxruntime runs it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from lowtide.contract.wording import listing
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.loader.normal_form import normalize
from lowtide.graph.onnx.maps import deserialize, serialize
from lowtide.graph.onnx.operators import all_nodes, fixed_tensor, is_operator, is_standard
from lowtide.graph.onnx.schemas import BROADCASTING_OPSET, same_meaning
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import UNLISTED_WEIGHTS_IR_VERSION, FreshNames, name_of
from lowtide.graph.onnx.tensor_info import TensorInfo

_MOST_COPIED_BYTES = 1024


class NotConvertible(Exception):
    """The model can't be given the other form. The message says why."""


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
    """The model at opset 7 or later. Converting needs every shape, but relies only on ranks."""
    if not 0 < opset_of(model) < BROADCASTING_OPSET:
        return model
    model = upgraded(model, BROADCASTING_OPSET - 1)
    outline = model.ir.clone()
    for value, info in infer_shapes(outline, inputs).items():
        info.declare(value)
    _spell_out_broadcasting(outline.graph)
    return _converted(model, outline, BROADCASTING_OPSET)


def upgraded(model: OnnxModel, opset: int) -> OnnxModel:
    return model if opset_of(model) >= opset else _converted(model, model.ir.clone(), opset)


def _converted(model: OnnxModel, outline: ir.Model, opset: int) -> OnnxModel:
    """Runs onnx's converter, and mends what it gets wrong.

    Large weights and defaults are shown to it as inputs, so it neither copies nor folds them.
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
    _keep_meanings(converted.graph, model.ir.graph, opset_of(model), opset)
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


def _spell_out_broadcasting(graph: ir.Graph) -> None:
    """Before opset 7, an operand may line up with any axis. It gets the axes that follow that.

    The converter adds too many, as if the operand always lined up with the first axis.
    """
    names = FreshNames(graph)
    for node in list(graph.all_nodes()):
        if is_operator(node, "Upsample") and node.attributes.get_string("mode") == "bilinear":
            node.attributes["mode"] = ir.AttrString("mode", "linear")
        if (axis := _lined_up_with(node)) is None:
            continue
        whole, part = node.inputs
        if whole is None or part is None or whole.shape is None or part.shape is None:
            raise NotConvertible(f"The ranks that {node.name} broadcasts are unknown.")
        if axes := list(range(len(part.shape), len(whole.shape) - axis % len(whole.shape))):
            wider = _insert(node, names, "Unsqueeze", [part], axes=axes)
            wider.type, wider.shape = part.type, ir.Shape([*part.shape, *[1] * len(axes)])
            node.replace_input_with(1, wider)
        node.attributes.pop("axis", None)


def _lined_up_with(node: ir.Node) -> int | None:
    if is_operator(node, "Add", "Div", "Mul", "Pow", "Sub") and node.attributes.get_int(
        "broadcast"
    ):
        return node.attributes.get_int("axis")
    if is_operator(node, "PRelu"):  # It had one slope, or one for each channel.
        ranks = [len(value.shape) for value in node.inputs if value and value.shape is not None]
        return 1 if ranks[1:] == [1] and ranks[0] > 1 else None
    return None


def _keep_meanings(converted: ir.Graph, original: ir.Graph, old: int, new: int) -> None:
    """Mends the nodes whose meaning the converter changed, or raises NotConvertible."""
    names = FreshNames(converted)
    nodes = {node.name: node for node in converted.all_nodes()}
    for before in filter(is_standard, original.all_nodes()):
        since, mend = _CHANGES.get(before.op_type, (0, None))
        if mend and old < since <= new:
            mend(nodes[before.name], names)


def _resize(node: ir.Node, names: FreshNames) -> None:
    """At opset 10, `nearest` rounded up along an axis that shrinks and down along any other.

    So axes shrink first and grow after. onnxruntime ignores the scales of a Resize that changes no
    size, so the second also doubles the axes that shrank, and a third halves them again.
    """
    data, region, scales = node.inputs
    if node.attributes.get_string("mode", "nearest") != "nearest" or scales is None:
        return
    known = fixed_tensor(scales)
    if known is not None and known.numpy().min() >= 1:
        return
    if known is not None and known.numpy().max() <= 1:
        node.attributes["nearest_mode"] = ir.AttrString("nearest_mode", "ceil")
        return
    half, one, two = (_constant(node, names, np.array(each, np.float32)) for each in (0.5, 1, 2))
    shrinks = _insert(node, names, "Less", [scales, one])

    def by_axis(if_shrinks: ir.Value, otherwise: ir.Value) -> ir.Value:
        return _insert(node, names, "Where", [shrinks, if_shrinks, otherwise])

    for factors, rounding in ((by_axis(scales, one), "ceil"), (by_axis(two, scales), "floor")):
        grid = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        data = _insert(node, names, "Resize", [data, region, factors], **grid)
    node.replace_input_with(0, data)
    node.replace_input_with(2, by_axis(half, one))


def _clip(node: ir.Node, names: FreshNames) -> None:
    """The converter makes float32 inputs of the bounds, whatever the type of the data."""
    dtype = node.inputs[0].dtype if node.inputs[0] else None
    for position, bound in enumerate(node.inputs):
        if position and bound and dtype not in (None, ir.DataType.FLOAT):
            node.replace_input_with(position, _insert(node, names, "Cast", [bound], to=dtype))


def _dropout(node: ir.Node, _: FreshNames) -> None:
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        raise NotConvertible(f"The mask of Dropout {node.name} has another meaning from opset 12.")


def _batch_normalization(node: ir.Node, _: FreshNames) -> None:
    if any(map(name_of, node.outputs[1:])):
        raise NotConvertible(f"BatchNormalization {node.name} trains otherwise from opset 14.")


def _softmax(node: ir.Node, _: FreshNames) -> None:
    """The converter flattens the input and gives the result its shape back, which may hold a 0."""
    flatten = node.inputs[0] and node.inputs[0].producer()
    for reader in node.outputs[0].consumers():
        shape = reader.inputs[-1] and reader.inputs[-1].producer()
        if not (flatten and shape and shape.inputs == flatten.inputs):
            continue
        if (flatten.op_type, shape.op_type, reader.op_type) == ("Flatten", "Shape", "Reshape"):
            reader.attributes["allowzero"] = ir.AttrInt64("allowzero", 1)


def _scan(node: ir.Node, _: FreshNames) -> None:
    raise NotConvertible(f"Scan {node.name} has a batch axis, which it lacks from opset 9.")


_CHANGES: Mapping[str, tuple[int, Callable[[ir.Node, FreshNames], None]]] = {
    "BatchNormalization": (14, _batch_normalization),
    "Clip": (11, _clip),
    "Dropout": (12, _dropout),
    "LogSoftmax": (14, _softmax),
    "Resize": (11, _resize),
    "Scan": (9, _scan),
    "Softmax": (14, _softmax),
}
"""By operator: the opset on the way to which it goes wrong, and the remedy."""


def _constant(before: ir.Node, names: FreshNames, array: Any) -> ir.Value:
    return _insert(before, names, "Constant", [], value=ir.tensor(array))


def _insert(
    before: ir.Node,
    names: FreshNames,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    **attributes: Any,
) -> ir.Value:
    name = names.like(f"{before.name}:{op_type}")
    before.prepend(
        ir.node(op_type, inputs, attributes, outputs=[made := ir.Value(name=name)], name=name)
    )
    return made
