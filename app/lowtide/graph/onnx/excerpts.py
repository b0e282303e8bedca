"""Parts of a model as models of their own, at their true sizes or cut down."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.weights import replace_tensors

_MOST_SHAPE_ELEMENTS = 8


def cone(outputs: Iterable[ir.Value], stops: Set[str]) -> tuple[set[ir.Node], set[ir.Value]]:
    """The nodes that make `outputs`, and what they need: weights, inputs and values in `stops`."""
    pending = [node for value in outputs if (node := value.producer())]
    nodes, needs = set(pending), set()
    while pending:
        for value in reads(pending.pop()):
            if (node := value.producer()) is None or value.name in stops:
                needs.add(value)
            elif node not in nodes:
                nodes.add(node)
                pending.append(node)
    return nodes, needs


def excerpt(
    model: OnnxModel,
    inputs: Mapping[str, TensorInfo],
    outputs: Sequence[str],
    known: Mapping[str, TensorInfo],
) -> OnnxModel:
    """What makes `outputs` from `inputs`. The values in `known` become constants."""
    source = model.ir.graph
    values = ir.convenience.create_value_mapping(source)
    nodes, needs = cone((values[name] for name in outputs), {*inputs, *known})
    view = ir.GraphView(
        [value for value in needs if not value.is_initializer()],
        [values[name] for name in outputs],
        nodes=[node for node in source if node in nodes],
        initializers=[value for value in needs if value.is_initializer()],
        opset_imports=dict(source.opset_imports),
        name=source.name,
    )
    graph = view.clone()
    given = {name_of(value): value for value in graph.inputs}
    for value in (*graph.outputs, *(value for node in graph for value in node.outputs)):
        value.type = value.shape = None
    graph.inputs.clear()
    for name, info in {**inputs, **{n: known[n] for n in given if n not in inputs}}.items():
        value = given.get(name) or ir.Value(name=name)
        info.declare(value)
        if name in inputs:
            graph.inputs.append(value)
        else:
            value.const_value = ir.Tensor(np.asarray(info.data), info.dtype, name=name)
            graph.register_initializer(value)
    return replace(model, ir=ir.Model(graph, ir_version=max(model.ir.ir_version, 4)))


def cut_down(model: OnnxModel, lengths: Mapping[int, int]) -> OnnxModel:
    """Every axis whose length is a key gets the value: in inputs, weights and shape operands.

    That is a guess at what the lengths mean, so the result may not run. If it does, it has the
    model's operators, wired alike.
    """

    def shorter(shape: Iterable[int]) -> list[int]:
        return [lengths.get(length, length) for length in shape]

    def cut(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        shape = tensor.shape.numpy()
        if tensor.dtype == ir.DataType.INT64 and tensor.size <= _MOST_SHAPE_ELEMENTS:
            data = np.array(shorter(tensor.numpy().flat), np.int64).reshape(shape)
        elif lengths.keys().isdisjoint(shape):
            return tensor
        else:
            data = np.ascontiguousarray(tensor.numpy()[tuple(map(slice, shorter(shape)))])
        return ir.Tensor(data, tensor.dtype, name=tensor.name)

    clone = clone_model(model)
    replace_tensors(clone.ir, cut)
    for value in (*real_inputs(clone.ir), *clone.ir.graph.initializers.values()):
        if value.shape is not None:
            value.shape = ir.Shape(shorter(value.shape.numpy()))
    return clone
