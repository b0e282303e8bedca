"""Writes instance normalizations out, as two statistics and an elementwise step.

As one operator, a normalization needs all of time or space at once, and so keeps the largest
tensor of a waveform or image encoder whole. Written out, its statistics are small results that
loops of their own can find, and the rest splits like any activation function.
"""

import numpy as np
import onnx_ir as ir

from lowtide.passes.chunk.builder import Builder
from lowtide.passes.chunk.rules.op import Op, require
from lowtide.passes.chunk.sizes import ONE, Tensor


def written_out_norm(build: Builder, op: Op) -> dict[ir.Value, ir.Value]:
    require(op.dtype() == ir.DataType.FLOAT and op.out)
    x, scale, bias = map(op.input, range(3))
    whole = build.sizes[x]
    axes = range(2, len(whole.shape))
    ones = (ONE,) * len(axes)
    statistic = Tensor(whole.dtype, whole.shape[:2] + ones)
    per_channel = Tensor(whole.dtype, whole.shape[1:2] + ones)
    epsilon = build.constant(np.array(op.attr("epsilon", 1e-5), np.float32))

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
    scaled = build.op("Mul", deviation, gain, like=whole)
    return {op.node.outputs[0]: build.op("Add", scaled, bias, like=whole)}
