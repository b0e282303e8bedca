"""Models that can't be run as they are: too large, or with an operator that onnxruntime lacks."""

import numpy as np
import onnx
import pytest

import lowtide
from examples import transformer
from lowtide.contract.errors import BadInput
from lowtide.passes.chunk.trip import Trip
from tests.onnx_models import Sketch, assert_same_answers, saved

pytestmark = pytest.mark.slow

PATIENT = {"max_overhead": "900%", "time_limit": 1}


def attention(rows, heads=2, depth=16, custom=False):
    s = Sketch()
    x = s.input("x", heads, rows, depth)
    q, k, v = (s.MatMul(x, s.weight(depth, depth)) for _ in range(3))
    y = s.MatMul(s.Softmax(s.MatMul(q, s.Transpose(k, perm=[0, 2, 1]))), v)
    return s.model(s.Fancy(y, domain="acme"), domains=["acme"]) if custom else s.model(y)


def assert_chunked_unmeasured(result, words):
    assert result.measured is None
    assert result.verification.status == "passed"
    assert words in result.verification.method
    assert any("planned ones" in warning for warning in result.warnings)
    assert result.planned.after.peak_bytes < result.planned.before.peak_bytes / 4


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dynamic_model_past_the_limit_is_verified_at_smaller_shapes(
    tmp_path, monkeypatch, frozen
):
    path = saved(transformer.build(layers=1, dynamic=True), tmp_path)
    monkeypatch.setenv("LOWTIDE_JOB_MEMORY", "4GiB")
    dims = {"batch": 512, "sequence": 512}
    result = lowtide.optimize(path, tmp_path / "out", dims=dims, freeze_shapes=frozen, **PATIENT)
    assert_chunked_unmeasured(result, "several trips")
    model = onnx.load(tmp_path / "out/model.onnx")
    declared = [d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim]
    assert declared == ([512, 512] if frozen else [0, 0])
    if not frozen:
        ids = np.random.default_rng(1).integers(0, 1000, (5, 300))
        assert_same_answers(path, model, {"input_ids": ids, "attention_mask": np.ones_like(ids)})


@pytest.mark.parametrize("target", ["onnxruntime", "arena"])
def test_a_fixed_model_of_terabytes_is_verified_cut_down(tmp_path, target):
    path = saved(attention(500_000), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", target=target, **PATIENT)
    assert_chunked_unmeasured(result, "from 500000 to")


def test_a_model_is_chunked_around_a_custom_operator(tmp_path):
    path = saved(attention(1024, custom=True), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", **PATIENT)
    assert_chunked_unmeasured(result, "The whole model was not run")
    assert "cut down" not in result.verification.method
    model = onnx.load(tmp_path / "out/model.onnx")
    fancy = next(node for node in model.graph.node if node.op_type == "Fancy")
    fancy.op_type, fancy.domain = "Identity", ""
    x = np.random.default_rng(0).standard_normal((2, 1024, 16), np.float32)
    assert_same_answers(attention(1024), model, {"x": x})


@pytest.mark.parametrize(
    ("rows", "custom", "dims"),
    [(1024, True, {}), (500_000, False, {}), ("n", False, {"n": 500_000})],
)
def test_a_loop_that_is_wrong_after_its_first_trip_is_caught(
    tmp_path, monkeypatch, rows, custom, dims
):
    monkeypatch.setattr(Trip, "first_row", lambda trip, span: 0)
    monkeypatch.setattr(Trip, "stop_row", lambda trip, span: trip.rows)
    path = saved(attention(rows, custom=custom), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", dims=dims, **PATIENT)
    assert "chunk" not in result.strategy.applied
    assert b"Scan" not in (tmp_path / "out/model.onnx").read_bytes()
    assert any("outputs differ" in warning for warning in result.warnings)


def test_a_limit_that_is_no_size_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWTIDE_JOB_MEMORY", "plenty")
    with pytest.raises(BadInput, match="LOWTIDE_JOB_MEMORY"):
        lowtide.optimize(saved(attention(8), tmp_path), tmp_path / "out")


def test_a_fixed_attention_operator_is_verified_cut_down(tmp_path):
    s = Sketch(opset=23)
    x = s.input("x", 1, 2, 300_000, 16)
    path = saved(s.model(s.Attention(x, s.Neg(x), s.Relu(x), is_causal=1)), tmp_path)
    assert_chunked_unmeasured(lowtide.optimize(path, tmp_path / "out", **PATIENT), "from 300000 to")


def test_shapes_that_only_a_run_could_tell_are_named_and_the_rest_is_chunked(tmp_path):
    model = attention("n")
    model.graph.node.append(onnx.helper.make_node("NonZero", [model.graph.output[0].name], ["at"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("at", 7, [3, None]))
    path = saved(model, tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", dims={"n": 500_000}, **PATIENT)
    assert_chunked_unmeasured(result, "several trips")
    assert any("sizes of at are unknown" in warning for warning in result.warnings)
