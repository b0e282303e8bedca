"""Models whose peak is many tensors and not one, so that a schedule can lower it."""

import math

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.order import best_order
from lowtide.passes.recompute import search_schedule
from lowtide.solvers.effort import Effort
from tests.onnx_models import Sketch, saved

WIDTH = 16
GROWTH = 256
BRANCHES = 8


def running_sum(rows, widening):
    """onnxruntime makes every term before it adds the first two."""
    sketch = Sketch()
    x, total = sketch.input("x", rows, WIDTH), None
    for branch in range(BRANCHES):
        seed = sketch.Add(x, float(branch + 1))
        if widening == "Tile":
            term = sketch.Tile(seed, [1, GROWTH])
        else:
            wide = sketch.MatMul(seed, sketch.weight(WIDTH, WIDTH * GROWTH))
            term = sketch.Relu(sketch.Add(wide, sketch.weight(WIDTH * GROWTH)))
        total = sketch.Max(total, term) if total else term
    return sketch.model(sketch.ReduceMax(total, [1]))


def long_lived(rows, opset=18):
    """Each wide tensor is cheap, and is read on the way up and again on the way down."""
    sketch = Sketch(opset)
    state = sketch.input("x", rows, WIDTH)
    wides = []

    def mixed(state, wide):
        """Which columns it reads depends on the state, so no order reads them early."""
        columns = sketch.Cast(sketch.Abs(sketch.Mul(state, 100.0)), to=ir.DataType.INT64.value)
        return sketch.Tanh(sketch.Add(state, sketch.GatherElements(wide, columns, axis=1)))

    for _ in range(BRANCHES):
        wides.append(sketch.Tile(state, [1, GROWTH]))
        state = mixed(state, wides[-1])
    for wide in reversed(wides):
        state = mixed(state, wide)
    return sketch.model(state)


def feeds(rows):
    return {"x": np.random.default_rng(0).normal(size=(rows, WIDTH)).astype(np.float32)}


def loaded(model, folder, rows):
    model = load_model(saved(model, folder))
    inputs = {"x": TensorInfo(ir.DataType.FLOAT, (rows, WIDTH))}
    return model, inputs, infer_shapes(model.ir, inputs)


def recomputing(graph):
    """The schedule with the lowest peak that a brief search finds."""
    limits = {"budget_bytes": None, "max_overhead": math.inf, "effort": Effort(iterations=100_000)}
    return search_schedule(graph, best_order(graph), **limits).schedule
