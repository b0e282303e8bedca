"""Writes operators out in forms through which a batch can be followed."""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_standard
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.gradient.extents import Extents
from lowtide.passes.gradient.rules.losses import label_weights

_Form = Callable[[ir.Node, list[Term], Extents], Term | None]
"""Gets the node's inputs, and gives what replaces its first output, if anything does."""


def write_out(graph: ir.Graph, extents: Extents, build: TermBuilder) -> None:
    env = extents.given
    for node in list(graph):
        given = [value for value in node.inputs if value is not None]
        form = _FORMS.get(node.op_type) if is_standard(node) else None
        if form is None or not all(value in env for value in given):
            continue
        build.prefix = f"{node.name}/"
        if new := form(node, [Term(value, env[value].dtype, build) for value in given], extents):
            _replace(node, new, extents)


def _replace(node: ir.Node, new: Term, extents: Extents) -> None:
    """The node stays, for its other outputs."""
    old, heir = node.outputs[0], new.build.emit("Identity", new.value)
    new.build.splice(node, {old: heir})
    if old in extents.given:
        extents.given[heir] = extents.given[old]
    if old in extents.proven:
        extents.proven[heir] = extents.proven[old]


def _loss(node: ir.Node, inputs: list[Term], _: Extents) -> Term | None:
    """A mean is over the weights of the labels that count, which differ between micro-batches."""
    reduction = node.attributes.get_string("reduction", "mean")
    if reduction == "none":
        return None
    scores, labels, *classes = inputs
    ignored = node.attributes.get_int("ignore_index")
    each = scores.op(node.op_type, *inputs[1:], reduction="none", ignore_index=ignored)
    if reduction == "sum":
        return each.op("ReduceSum", keepdims=0)
    if ignored is None and not classes:
        return each.op("ReduceMean", keepdims=0)
    weights = label_weights(labels, ignored, classes[0] if classes else None, scores.dtype)
    return each.op("ReduceSum", keepdims=0) / weights.op("ReduceSum", keepdims=0)


def _dot(_: ir.Node, inputs: list[Term], extents: Extents) -> Term | None:
    are_vectors = all(len(extents.shape(each.value) or ()) == 1 for each in inputs)
    return (inputs[0] * inputs[1]).sum([0]) if are_vectors else None


_FORMS: Mapping[str, _Form] = {
    "CastLike": lambda _node, inputs, _extents: inputs[0].cast(inputs[1].dtype),
    "MatMul": _dot,
    "NegativeLogLikelihoodLoss": _loss,
    "Size": lambda _node, inputs, _extents: inputs[0].op("Shape").op("ReduceProd", keepdims=0),
    "SoftmaxCrossEntropyLoss": _loss,
}
