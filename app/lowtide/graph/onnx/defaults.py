"""Inputs with a default that a job is sure to feed: trained weights, and overridden ones.

A trained weight has an output `NAME.next`. A file keeps the defaults, so any runtime can take the
first step. Planning and running take them out, so that these are sized and fed like any input.
"""

from collections.abc import Container

import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import Feeds

GRADIENT_SUFFIX = ".grad"
NEXT_SUFFIX = ".next"


def without_defaults(model: OnnxModel, overridden: Container[str] = ()) -> tuple[OnnxModel, Feeds]:
    """Makes the trained and the `overridden` inputs plain ones, and returns their defaults."""
    graph = model.ir.graph
    outputs = set(map(name_of, graph.outputs))
    defaults = {
        name_of(value): value.const_value.numpy()
        for value in graph.inputs
        if value.const_value is not None
        and (name_of(value) in overridden or name_of(value) + NEXT_SUFFIX in outputs)
    }
    if not defaults:
        return model, {}
    clone = clone_model(model)
    for name in defaults:
        clone.ir.graph.initializers.pop(name).const_value = None
    return clone, defaults


def with_defaults(model: OnnxModel, defaults: Feeds) -> OnnxModel:
    """Puts the defaults back, but not on an input that has been frozen to another shape."""
    if not defaults:
        return model
    clone = clone_model(model)
    for value in clone.ir.graph.inputs:
        if value.name in defaults and _admits(value, defaults[value.name].shape):
            kind = ir.StringTensor if value.dtype == ir.DataType.STRING else ir.Tensor
            value.const_value = kind(defaults[value.name], name=value.name)
            clone.ir.graph.register_initializer(value)
    return clone


def _admits(value: ir.Value, shape: tuple[int, ...]) -> bool:
    return value.shape is None or not value.shape.is_static() or value.shape.numpy() == shape
