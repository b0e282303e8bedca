"""Writes operators out in forms through which a batch can be followed."""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.operators import is_standard
from lowtide.passes.editing import heir_to
from lowtide.passes.gradient.rules.losses import label_weights
from lowtide.passes.terms import Term, Writer

_Form = Callable[[ir.Node, list[Term], Facts], Term | None]
"""Gets the node's inputs, and gives what replaces its first output, if anything does."""


def write_out(graph: ir.Graph, facts: Facts, writer: Writer) -> None:
    for node in list(graph):
        given = [value for value in node.inputs if value is not None]
        form = _FORMS.get(node.op_type) if is_standard(node) else None
        if form is None or not all(value in facts for value in given):
            continue
        writer.stem = node.name or ""
        if new := form(node, [Term(value, facts[value].dtype, writer) for value in given], facts):
            _replace(graph, node, new, facts)


def _replace(graph: ir.Graph, node: ir.Node, new: Term, facts: Facts) -> None:
    """The node stays, for its other outputs."""
    old, names = node.outputs[0], new.writer.names
    heir = heir_to(old)
    old.name = names.like(f"{old.name}:replaced")
    if old in facts:
        facts[heir] = facts[old]
    old.replace_all_uses_with(heir, replace_graph_outputs=True)
    same = ir.node("Identity", [new.value], outputs=[heir], name=names.like("same"))
    graph.insert_after(node, [*new.writer.taken(), same])


def _loss(node: ir.Node, inputs: list[Term], facts: Facts) -> Term | None:
    """A mean is over the weights of the labels that count, which differ between micro-batches."""
    reduction = node.attributes.get_string("reduction", "mean")
    if reduction == "none":
        return None
    scores, labels, *classes = inputs
    ignored, axes = node.attributes.get_int("ignore_index"), range(facts[labels.value].rank)
    each = scores.op(node.op_type, *inputs[1:], reduction="none", ignore_index=ignored)
    if reduction == "sum":
        return each.sum(axes)
    if ignored is None and not classes:
        return each.op("ReduceMean", keepdims=0)
    weights = label_weights(labels, ignored, classes[0] if classes else None, scores.dtype)
    return each.sum(axes) / weights.sum(axes)


def _squeeze(_: ir.Node, inputs: list[Term], facts: Facts) -> Term | None:
    """Without axes it would also drop the axis of a micro-batch of one example."""
    if len(inputs) > 1:
        return None
    ones = [axis for axis, size in enumerate(facts[inputs[0].value].shape) if size == 1]
    return inputs[0].op("Squeeze", ones) if ones else inputs[0]


def _dot(_: ir.Node, inputs: list[Term], facts: Facts) -> Term | None:
    are_vectors = all(facts[each.value].rank == 1 for each in inputs)
    return (inputs[0] * inputs[1]).sum([0]) if are_vectors else None


_FORMS: Mapping[str, _Form] = {
    "CastLike": lambda _node, inputs, _facts: inputs[0].cast(inputs[1].dtype),
    "MatMul": _dot,
    "NegativeLogLikelihoodLoss": _loss,
    "Size": lambda _node, inputs, _facts: inputs[0].op("Shape").op("ReduceProd", keepdims=0),
    "SoftmaxCrossEntropyLoss": _loss,
    "Squeeze": _squeeze,
}
