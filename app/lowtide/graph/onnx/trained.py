"""Weights that a model trains: inputs with a default value and an output `NAME.next`.

A file keeps the defaults, so any runtime can take the first step. Planning and running take them
out, because an input that has a default would count as a constant.
"""

import onnx_ir as ir

from lowtide.graph.onnx.facts import Feeds
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.structure import name_of

GRADIENT_SUFFIX = ".grad"
NEXT_SUFFIX = ".next"


def without_defaults(model: OnnxModel) -> tuple[OnnxModel, Feeds]:
    """The model with its trained weights as plain inputs, and the values that they start from."""
    graph = model.ir.graph
    outputs = set(map(name_of, graph.outputs))
    defaults = {
        name_of(value): value.const_value.numpy()
        for value in graph.inputs
        if value.const_value is not None and name_of(value) + NEXT_SUFFIX in outputs
    }
    if not defaults:
        return model, {}
    clone = clone_model(model)
    for name in defaults:
        clone.ir.graph.initializers.pop(name).const_value = None
    return clone, defaults


def with_defaults(model: OnnxModel, defaults: Feeds) -> OnnxModel:
    if not defaults:
        return model
    clone = clone_model(model)
    for value in clone.ir.graph.inputs:
        if value.name in defaults:
            value.const_value = ir.Tensor(defaults[value.name], name=value.name)
            clone.ir.graph.register_initializer(value)
    return clone
