"""Decomposes operators into ones through which the batch axis can be propagated."""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from lowtide.graph.onnx.operators import is_standard
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.gradient.rules.losses import label_weights
from lowtide.passes.gradient.step import ProvenShapes

_Decomposition = Callable[[ir.Node, list[Term], ProvenShapes], Term | None]
"""Gets the node's inputs, and gives what replaces its first output, if anything does."""


def decompose(graph: ir.Graph, shapes: ProvenShapes, build: TermBuilder) -> None:
    env = shapes.given
    for node in list(graph):
        given = [value for value in node.inputs if value is not None]
        rule = _DECOMPOSITIONS.get(node.op_type) if is_standard(node) else None
        if rule is None or not all(value in env for value in given):
            continue
        build.prefix = f"{node.name}/"
        if new := rule(node, [Term(value, env[value].dtype, build) for value in given], shapes):
            _replace(node, new, shapes)


def _replace(node: ir.Node, new: Term, shapes: ProvenShapes) -> None:
    """Replaces the node's first output. The node stays, for its other outputs."""
    old, replacement = node.outputs[0], new.build.emit("Identity", new.value)
    new.build.splice(node, {old: replacement})
    if old in shapes.given:
        shapes.given[replacement] = shapes.given[old]
    if old in shapes.proven:
        shapes.proven[replacement] = shapes.proven[old]


def _loss(node: ir.Node, inputs: list[Term], _: ProvenShapes) -> Term | None:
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


def _dot(_: ir.Node, inputs: list[Term], shapes: ProvenShapes) -> Term | None:
    are_vectors = all(len(shapes.shape(each.value) or ()) == 1 for each in inputs)
    return (inputs[0] * inputs[1]).sum([0]) if are_vectors else None


_DECOMPOSITIONS: Mapping[str, _Decomposition] = {
    "CastLike": lambda _node, inputs, _shapes: inputs[0].cast(inputs[1].dtype),
    "MatMul": _dot,
    "NegativeLogLikelihoodLoss": _loss,
    "Size": lambda _node, inputs, _shapes: inputs[0].op("Shape").op("ReduceProd", keepdims=0),
    "SoftmaxCrossEntropyLoss": _loss,
}
