"""The joint graph: a model, its backward pass, and the step that updates its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.wording import suggestion
from lowtide.graph.onnx.conversion import NotConvertible, inlined, opset_of, upgraded
from lowtide.graph.onnx.facts import Fact, Facts
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.trained import GRADIENT_SUFFIX, NEXT_SUFFIX
from lowtide.passes.gradient.backward import gradients_of, unit_gradient
from lowtide.passes.gradient.extents import Extents, find_extents
from lowtide.passes.gradient.rules import SETTINGS
from lowtide.passes.gradient.sequences import read_parts_directly
from lowtide.passes.terms import Term, Writer

LEAST_OPSET = 16  # The first in which a scatter can add.

_LEAST_IR_VERSION = 8


@dataclass(frozen=True)
class Training:
    """A copy of a forward pass, which is to become the joint graph."""

    model: OnnxModel
    loss: ir.Value
    sources: list[ir.Value]
    extents: Extents
    writer: Writer


Backward = Callable[[Training], dict[ir.Value, Term]]
"""Writes the gradient of each source that the loss varies with."""


def whole_batch(training: Training) -> dict[ir.Value, Term]:
    loss, writer, extents = training.loss, training.writer, training.extents
    seed = unit_gradient(Term(loss, extents.given[loss].dtype, writer))
    return gradients_of(training.model.ir.graph, {loss: seed}, training.sources, writer, extents)


def with_gradients(
    model: OnnxModel,
    facts: Facts,
    output: str,
    weights: Sequence[str] | None,
    learning_rate: float | None,
    backward: Backward = whole_batch,
) -> OnnxModel:
    """A new model that also gives `WEIGHT.grad`, the gradient of a scalar output, at any size.

    `weights` may name float initializers and inputs, and one that the output ignores gets zeros.
    With a learning rate, each is an input that defaults to its value, and `WEIGHT.next` is its
    value after a step of gradient descent.
    """
    training = _training(model, facts, output, weights)
    graph, writer = training.model.ir.graph, training.writer
    gradients = backward(training)
    if not weights and not gradients:
        raise BadInput(
            f"{output} depends on no float weight, so there is nothing to take a gradient for. "
            "Name initializers or inputs in the option gradient_weights (--gradient-weight)."
        )
    taken = set(ir.convenience.create_value_mapping(graph))
    for source in (each for each in training.sources if weights or each in gradients):
        fact, writer.stem = training.extents.given[source], name_of(source)
        weight = Term(source, fact.dtype, writer)
        gradient = gradients.get(source) or writer.filled(0, fact.dtype, weight.op("Shape"))
        _declare(source, fact)
        _add_output(graph, gradient, source, GRADIENT_SUFFIX, taken)
        if learning_rate is not None:
            _add_output(graph, weight - gradient * learning_rate, source, NEXT_SUFFIX, taken)
            if not source.is_graph_input():
                graph.inputs.append(source)
    _insert(graph, writer.nodes)
    return training.model


def _training(
    model: OnnxModel, facts: Facts, output: str, weights: Sequence[str] | None
) -> Training:
    joint = _prepared(model)
    graph = joint.ir.graph
    known = {name_of(value): fact for value, fact in facts.items()}
    extents = find_extents(joint.ir, known)
    if read_parts_directly(graph, extents.given, opset_of(joint)):
        extents = find_extents(joint.ir, known)
    loss = _scalar_output(graph, output, extents.given)
    sources = _named(graph, weights, extents.given) if weights else _trainable(graph)
    writer = Writer(opset_of(joint), FreshNames(graph), stem=f"{output}/grad")
    return Training(joint, loss, sources, extents, writer)


def _prepared(model: OnnxModel) -> OnnxModel:
    try:
        prepared = clone_model(upgraded(inlined(model), LEAST_OPSET))
    except NotConvertible as error:
        raise BadInput(
            f"The model can't take a backward pass. {error} "
            f"Export it at opset {LEAST_OPSET} or later, without functions."
        ) from None
    prepared.ir.ir_version = max(prepared.ir.ir_version, _LEAST_IR_VERSION)
    return prepared


def _scalar_output(graph: ir.Graph, name: str, facts: Facts) -> ir.Value:
    outputs = {name_of(value): value for value in graph.outputs}
    if name not in outputs:
        raise BadInput(f"The model has no output {name!r}. {suggestion(name, outputs)}")
    fact = facts.get(outputs[name])
    if fact is None or fact.elements != 1 or not fact.dtype.is_floating_point():
        raise BadInput(
            f"Output {name} is {fact.form if fact else 'of unknown shape'}, and a gradient needs "
            "one float. Export the model with its loss as an output."
        )
    return outputs[name]


def _named(graph: ir.Graph, names: Sequence[str], facts: Facts) -> list[ir.Value]:
    floats = {
        name_of(value): value
        for value in (*graph.initializers.values(), *graph.inputs)
        if value in facts and facts[value].dtype.is_floating_point()
    }
    for name in names:
        if name not in floats:
            raise BadInput(f"The model has no float weight {name!r}. {suggestion(name, floats)}")
    return [floats[name] for name in dict.fromkeys(names)]


def _trainable(graph: ir.Graph) -> list[ir.Value]:
    """Exporters store a formula's constants as initializers too, as scalars."""
    return [
        value
        for value in graph.initializers.values()
        if (tensor := value.const_value) is not None
        and tensor.dtype.is_floating_point()
        and len(tensor.shape) > 0
        and not any(index in SETTINGS.get(node.op_type, ()) for node, index in value.uses())
    ]


def _declare(source: ir.Value, fact: Fact) -> None:
    if source.is_initializer():
        source.type, source.shape = ir.TensorType(fact.dtype), ir.Shape(fact.shape)


def _add_output(graph: ir.Graph, term: Term, like: ir.Value, suffix: str, taken: set[str]) -> None:
    if (name := name_of(like) + suffix) in taken:
        raise BadInput(
            f"The model already has a value named {name}. Give the model without a backward pass, "
            "or rename that value."
        )
    while term.value.is_graph_output():  # Two weights may have one gradient.
        term = term.op("Identity")
    term.value.name, term.value.type, term.value.shape = name, like.type, like.shape
    graph.outputs.append(term.value)


def _insert(graph: ir.Graph, nodes: list[ir.Node]) -> None:
    """Only those that an output needs. A shape is read at once, so that it keeps nothing alive."""
    needed = []
    for node in reversed(nodes):
        if any(value.uses() or value.is_graph_output() for value in node.outputs):
            needed.append(node)
        else:
            node.resize_inputs(0)
    for node in reversed(needed):
        measured = node.inputs[0] if node.op_type == "Shape" else None
        if measured is not None and (producer := measured.producer()) is not None:
            graph.insert_after(producer, node)
        else:
            graph.append(node)
