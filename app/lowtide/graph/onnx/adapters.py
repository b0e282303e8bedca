"""The operators whose meaning onnx's version converter changes, and how each is put right.

The meaning of an old operator is what onnxruntime computes for it, where onnxruntime runs it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import is_operator, is_standard
from lowtide.graph.onnx.structure import name_of


class NotConvertible(Exception):
    """The message says why."""


def spell_out_broadcasting(graph: ir.Graph) -> None:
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


def keep_meanings(converted: ir.Graph, original: ir.Graph, old: int, new: int) -> None:
    """Mends `converted`, or refuses."""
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
    known = None if scales.is_graph_input() else ir.convenience.get_const_tensor(scales)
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
