"""The joint graph: a model, its backward pass, and the step that updates its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.contract.results import TrainedWeights
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.onnx.conversion import NotConvertible, inlined, opset_of, upgraded
from lowtide.graph.onnx.defaults import GRADIENT_SUFFIX, NEXT_SUFFIX
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.structure import FreshNames, is_weight, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.gradient.backward import gradients_of, unit_gradient, varied_by
from lowtide.passes.gradient.sequences import read_parts_directly
from lowtide.passes.gradient.step import ProvenShapes, find_shapes
from lowtide.passes.gradient.weights import split_weights

LEAST_OPSET = 16  # The first in which a scatter can add.

_LEAST_IR_VERSION = 8


@dataclass(frozen=True)
class Training:
    """A copy of a forward pass, which is to become the joint graph."""

    model: OnnxModel
    loss: ir.Value
    sources: list[ir.Value]
    shapes: ProvenShapes
    build: TermBuilder


Backward = Callable[[Training], dict[ir.Value, Term]]
"""Writes the gradient of each source that the loss varies with."""


def whole_batch(training: Training) -> dict[ir.Value, Term]:
    loss, build, shapes = training.loss, training.build, training.shapes
    seed = unit_gradient(Term(loss, shapes.given[loss].dtype, build))
    return gradients_of(training.model.ir.graph, {loss: seed}, training.sources, build, shapes)


def default_weights(model: OnnxModel, env: ShapeEnv, output: str) -> TrainedWeights:
    """The float initializers that the output varies with, apart from those that are fixed."""
    graph = _converted(inlined, model).ir.graph
    dtypes = {name_of(value): info.dtype for value, info in env.items()}
    reached = varied_by(graph, _output(graph, output), lambda value: dtypes.get(name_of(value)))
    candidates = [value for value in graph.initializers.values() if value in reached]
    weights = split_weights(graph, candidates)
    if not weights.trained:
        fixed = f" but {listing(list(weights.left_out))}, taken as fixed" * bool(weights.left_out)
        raise BadInput(
            f"{output} depends on no float weight{fixed}, so there is nothing to take a gradient "
            "for. Name initializers or inputs in the option gradient_weights."
        )
    return weights


def with_gradients(
    model: OnnxModel,
    env: ShapeEnv,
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
    names = weights or default_weights(model, env, output).trained
    training = _training(model, env, output, names)
    graph, build = training.model.ir.graph, training.build
    gradients = backward(training)
    taken = set(ir.convenience.create_value_mapping(graph))
    for source in training.sources:
        weight, build.prefix = build.of(source), f"{source.name}/"
        gradient = gradients.get(source) or build.filled(0, weight.dtype, weight.op("Shape"))
        _add_output(graph, gradient, source, GRADIENT_SUFFIX, taken)
        if learning_rate is not None:
            _add_output(graph, weight - gradient * learning_rate, source, NEXT_SUFFIX, taken)
    if learning_rate is None:
        # onnx_ir's `del` would leave the weights marked as inputs.
        graph.inputs[len(model.ir.graph.inputs) :] = []
    _insert(graph, build.nodes)
    return training.model


def _training(model: OnnxModel, env: ShapeEnv, output: str, weights: Sequence[str]) -> Training:
    """The weights become inputs, so that nothing is proven from their values."""
    joint = clone_model(_converted(lambda each: upgraded(inlined(each), LEAST_OPSET), model))
    joint.ir.ir_version = max(joint.ir.ir_version, _LEAST_IR_VERSION)
    graph = joint.ir.graph
    sources = _named(graph, weights)
    graph.inputs.extend([source for source in sources if not source.is_graph_input()])
    known = {name_of(value): info for value, info in env.items()}
    shapes = find_shapes(joint.ir, known)
    if read_parts_directly(graph, shapes, opset_of(joint)):
        shapes = find_shapes(joint.ir, known)
    loss = _scalar_output(graph, output, shapes.given)
    build = TermBuilder(FreshNames(graph), opset_of(joint), prefix=f"{output}/grad/")
    return Training(joint, loss, sources, shapes, build)


def _converted(convert: Callable[[OnnxModel], OnnxModel], model: OnnxModel) -> OnnxModel:
    try:
        return convert(model)
    except NotConvertible as error:
        raise BadInput(
            f"The model can't take a backward pass. {error} "
            f"Export it at opset {LEAST_OPSET} or later, without functions."
        ) from None


def _output(graph: ir.Graph, name: str) -> ir.Value:
    outputs = {name_of(value): value for value in graph.outputs}
    if name not in outputs:
        raise BadInput(f"The model has no output {name!r}. {suggestion(name, outputs)}")
    return outputs[name]


def _scalar_output(graph: ir.Graph, name: str, env: ShapeEnv) -> ir.Value:
    info = env.get(output := _output(graph, name))
    if info is None or info.elements != 1 or not info.dtype.is_floating_point():
        raise BadInput(
            f"Output {name} is {info.form if info else 'of unknown shape'}, and a gradient needs "
            "one float. Export the model with its loss as an output."
        )
    return output


def _named(graph: ir.Graph, names: Sequence[str]) -> list[ir.Value]:
    for value in filter(is_weight, graph.initializers.values()):
        if (tensor := value.const_value) is not None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    floats = {
        name_of(value): value
        for value in (*graph.initializers.values(), *graph.inputs)
        if isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
    }
    for name in names:
        if name not in floats:
            raise BadInput(f"The model has no float weight {name!r}. {suggestion(name, floats)}")
    return [floats[name] for name in dict.fromkeys(names)]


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
    """Adds the nodes that an output needs. A Shape goes right after its input, to free it early."""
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
