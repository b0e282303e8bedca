"""An input with a default may be given other values, in any shape that it declares."""

import numpy as np
import onnx
import pytest

import lowtide
from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.runtime.executor import Executor, planned
from tests.graph.textual import parse, write
from tests.onnx_models import session

SCALED = """g (float[4, 6] x, float[R, C] gain, int64[2] form, string[1] word)
    => (float[?, ?] y, bool[1] same)
    <float[1, 1] gain = {4}, int64[2] form = {-1, 2}, string[1] word = {"low"},
    string[1] low = {"low"}> {
    root = Sqrt(gain) a = Mul(x, root) b = Tanh(a) c = Reshape(b, form) t = Transpose(c)
    y = MatMul(c, t) same = Equal(word, low) }"""
X = {"x": np.random.default_rng(0).standard_normal((4, 6), np.float32)}
OVERRIDES = [
    {},
    {"gain": np.float32([[9]])},
    {"gain": np.float32([[1], [2], [3], [4]])},
    {"form": np.int64([-1, 1])},
    {"form": np.int64([3, 8]), "gain": np.full((4, 6), 2, np.float32), "word": np.array(["high"])},
]


def assert_right(outputs, original, feeds):
    y, same = session(original).run(None, feeds)
    np.testing.assert_allclose(outputs["y"], y, rtol=1e-5, atol=1e-5, strict=True)
    assert outputs["same"] == same


@pytest.mark.parametrize("override", OVERRIDES)
def test_a_run_takes_an_override(tmp_path, override):
    ran = lowtide.run(path := write(tmp_path, SCALED), inputs=X | override, check=True)
    assert_right(ran.outputs, path, X | override)
    assert not any("Ignored" in warning for warning in ran.summary.warnings)


def test_an_override_must_fit_what_its_input_declares(tmp_path):
    with pytest.raises(BadInput, match=r"gives form the shape \[3\]"):
        lowtide.run(write(tmp_path, SCALED), inputs=X | {"form": np.int64([2, 3, 4])})


def test_one_executor_planned_for_the_defaults_takes_each_override_and_forgets_it(tmp_path):
    model = parse(tmp_path, SCALED)
    env = infer_shapes(model.ir, {"x": TensorInfo(model.ir.graph.inputs[0].dtype, (4, 6))})
    executor = Executor(model, planned(model, env), env, check=True)
    for override in (*OVERRIDES, {}):
        assert_right(executor.run(X | override), tmp_path / "given.onnx", X | override)


def test_an_output_may_feed_an_input_that_has_a_default(tmp_path):
    text = """g (float[1] x, float[1] total) => (float[1] sum) <float[1] total = {10}> {
        twice = Add(total, total) sum = Add(twice, x) }"""
    feeds = {"x": np.float32([1])}
    ran = lowtide.run(write(tmp_path, text), inputs=feeds, loop_size=3, feed_back={"sum": "total"})
    assert ran.summary.scalars == {"sum": [21, 43, 87]}


@pytest.mark.slow
@pytest.mark.parametrize("sample", [OVERRIDES[0], OVERRIDES[-1]])
def test_a_folder_is_planned_for_its_sample_and_keeps_the_defaults(tmp_path, sample):
    path, out = write(tmp_path, SCALED), tmp_path / "out"
    result = lowtide.optimize(path, out, inputs=X | sample, target="arena", time_limit=1)
    assert not any("Ignored" in warning for warning in result.warnings)
    assert not lowtide.run(out, inputs=X | sample).summary.warnings
    optimized = session(out / "model.onnx")
    for feeds in (X | override for override in OVERRIDES):
        assert_right(lowtide.run(out, inputs=feeds, check=True).outputs, path, feeds)
        assert_right(dict(zip(("y", "same"), optimized.run(None, feeds), strict=True)), path, feeds)


@pytest.mark.slow
def test_a_plan_that_took_a_default_for_a_constant_is_not_followed(tmp_path):
    path, out = write(tmp_path, SCALED), tmp_path / "out"
    fixed = onnx.load(path)
    del fixed.graph.input[1:]
    onnx.save(fixed, tmp_path / "fixed.onnx")
    lowtide.optimize(tmp_path / "fixed.onnx", out, target="arena", time_limit=1)
    onnx.save(onnx.load(path), out / "model.onnx")
    ran = lowtide.run(out, inputs=X | OVERRIDES[1])
    assert_right(ran.outputs, path, X | OVERRIDES[1])
    assert "default for a constant" in ran.summary.warnings[0]
