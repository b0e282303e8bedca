"""Models that are converted at a short length, and run at one whose positions fp16 can't hold."""

import numpy as np
import onnx
import pytest

import lowtide
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.precision.casts import in_half
from lowtide.passes.precision.selection import half_nodes
from tests.graph.textual import write
from tests.onnx_models import session

WEIGHTS = """<float[4, 4] w = {0.5, -0.3, 0.1, 0.7, 0.2, 0.9, -0.6, 0.3, -0.8, 0.4, 0.3, 0.1, 0.6,
    0.2, -0.5, 0.9}, float[1, 4] rates = {1, 0.37, 0.11, 0.013}, int64 zero = {0}, int64 one = {1},
    int64[1] last = {1}, float low = {0}, float step = {1}, int64 trips = {2}>"""
START = """h = MatMul(x, w) shape = Shape(x) n = Gather(shape, zero) ids = Range(zero, n, one)
    length = Cast<to = 1>(n)"""
COLUMN = "at = Cast<to = 1>(ids) column = Unsqueeze(at, last)"

MODELS = {
    "rotary angles": f"{COLUMN} a = MatMul(column, rates) c = Cos(a) t = Mul(h, c)",
    "a float range": """at = Range(low, length, step) column = Unsqueeze(at, last)
        far = Add(h, column) back = Neg(far) more = Add(back, column) t = Tanh(more)""",
    "a running count": """same = Equal(x, x) ones = Cast<to = 1>(same) at = CumSum(ones, zero)
        far = Sub(at, h) near = Sub(far, at) t = Tanh(near)""",
    "an outer product": f"""{COLUMN} a = MatMul(column, rates) far = Add(a, h)
        b = Mul(column, rates) near = Sub(far, b) t = Tanh(near)""",
    "a learned angle": """u = MatMul(x, w) a = Mul(u, length) b = Mul(a, step) c = Sin(b)
        t = Mul(h, c)""",
    "an angle from a loop": f"""{COLUMN} first = Mul(column, rates)
        a = Loop(trips, , first) <body = b (int64 i, bool go, float[S, 4] s)
            => (bool more, float[S, 4] r) {{ more = Identity(go) r = MatMul(s, w) }}>
        c = Sin(a) t = Mul(h, c)""",
    "a position that enters a loop": f"""{COLUMN}
        p, t = Loop(trips, , column, h) <body = b (int64 i, bool go, float[S, 1] s, float[S, 4] k)
            => (bool more, float[S, 1] same, float[S, 4] r) {{ more = Identity(go)
            same = Identity(s) m = MatMul(k, w) far = Add(m, s) near = Sub(far, s)
            r = Tanh(near) }}>""",
}


def converted(folder, nodes):
    """The fp32 file, the fp16 one, and the results of the nodes that were chosen."""
    text = f"g (float[S, 4] x) => (float[S, 4] y) {WEIGHTS} {{ {START} {nodes} y = MatMul(t, w) }}"
    model = load_model(path := write(folder, text))
    env = infer_shapes(model.ir, {"x": TensorInfo(model.ir.graph.inputs[0].dtype, (8, 4))})
    chosen = set(half_nodes(model.ir, env, set(), set()))
    half = save_model(in_half(model, env, chosen, set()), folder / "half")
    onnx.checker.check_model(half, full_check=True)
    return path, half, {n.outputs[0].name for n in model.ir.graph.all_nodes() if n.name in chosen}


@pytest.mark.parametrize("name", MODELS)
def test_a_long_input_keeps_its_positions(tmp_path, name):
    path, half, chosen = converted(tmp_path, MODELS[name])
    feeds = {"x": np.random.default_rng(0).standard_normal((3000, 4), np.float32)}
    [expected] = session(path).run(None, feeds)
    found = lowtide.run(half, inputs=feeds).outputs["y"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-2 * np.abs(expected).max())
    assert chosen >= {"h", "y"}


@pytest.mark.parametrize(
    "nodes",
    [
        "root = Sqrt(length) scaled = Div(h, root) t = MatMul(scaled, w)",
        "whole = Cast<to = 7>(x) f = Cast<to = 1>(whole) u = MatMul(f, w) t = MatMul(u, w)",
        "pixels = Cast<to = 2>(x) f = Cast<to = 1>(pixels) t = MatMul(f, w)",
        f"{COLUMN} wave = Sin(column) placed = Add(h, wave) t = MatMul(placed, w)",
    ],
)
def test_data_that_only_meets_a_size_or_an_integer_is_still_halved(tmp_path, nodes):
    assert "t" in converted(tmp_path, nodes)[2]
