"""Writes large instance normalizations out, as two statistics and an elementwise step.

As one operator, a normalization needs all of time or space at once, and so keeps the largest
tensor of a waveform or image encoder whole. Written out, its statistics are small results that
loops of their own can find, and the rest splits like any activation function.
"""

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.operators import is_standard
from lowtide.passes.chunk.builder import Builder
from lowtide.passes.chunk.editing import drop_unused
from lowtide.passes.chunk.sizes import Sizes, Tensor

_LARGE_SHARE = 0.3
"""Of the largest tensor."""


def with_norms_written_out(model: OnnxModel, sizes: Sizes) -> tuple[OnnxModel, Sizes] | None:
    """None if there is no such normalization."""
    made = {
        node: sizes.activation_bytes(node.outputs[0]) for node in model.ir.graph if node.outputs
    }
    large = _LARGE_SHARE * max(made.values(), default=0)
    chosen = {node.name for node, size in made.items() if size > large and _is_norm(node, sizes)}
    if not chosen:
        return None
    model, sizes = clone_model(model), sizes.copy()
    graph = model.ir.graph
    names = FreshNames(graph)
    for node in [node for node in graph if node.name in chosen]:
        build = Builder(model.ir.opset_imports[""], names, sizes)
        build.splice(node, {node.outputs[0]: _normalized(build, node)})
    drop_unused(graph)
    return model, sizes


def _is_norm(node: ir.Node, sizes: Sizes) -> bool:
    return (
        node.op_type == "InstanceNormalization"
        and is_standard(node)
        and all(map(sizes.get, node.inputs))
        and sizes[node.outputs[0]].dtype == ir.DataType.FLOAT
    )


def _normalized(build: Builder, node: ir.Node) -> ir.Value:
    x, scale, bias = (value for value in node.inputs if value is not None)
    whole = build.sizes[x]
    axes = range(2, len(whole.shape))
    ones = tuple(build.sizes.extent(1) for _ in axes)
    statistic = Tensor(whole.dtype, whole.shape[:2] + ones)
    per_channel = Tensor(whole.dtype, whole.shape[1:2] + ones)
    epsilon = build.constant(np.array(node.attributes.get_float("epsilon", 1e-5), np.float32))

    mean = build.with_axes("ReduceMean", x, axes, statistic)
    deviation = build.op("Sub", x, mean, like=whole)
    squares = build.op("Mul", deviation, deviation, like=whole)
    variance = build.with_axes("ReduceMean", squares, axes, statistic)
    spread = build.op("Sqrt", build.op("Add", variance, epsilon, like=statistic), like=statistic)
    scale, bias = (
        build.with_axes("Unsqueeze", value, [axis - 1 for axis in axes], per_channel)
        for value in (scale, bias)
    )
    gain = build.op("Div", scale, spread, like=statistic)
    return build.op("Add", build.op("Mul", deviation, gain, like=whole), bias, like=whole)
