"""Models as exporters really write them: old, new, with functions, annotations or a data file."""

import sys

import numpy as np
import onnx
import pytest

import lowtide
from lowtide.graph.onnx.files import clone_model, load_model
from lowtide.graph.onnx.writer import SharedWeights
from lowtide.runtime.ort.session import Session
from tests.onnx_models import Sketch, assert_same_answers, saved

pytestmark = pytest.mark.slow

PATIENT = {"max_overhead": "900%", "time_limit": 1}
X = {"x": np.random.default_rng(0).standard_normal((2048, 16), np.float32)}


def wide(opset=18, activation=lambda s, x: s.Relu(x), **more):
    s = Sketch(opset)
    hidden = activation(s, s.MatMul(s.input("x", 2048, 16), s.weight(16, 2048)))
    return s.model(s.MatMul(hidden, s.weight(2048, 16)), **more)


def optimized(model, folder, **options):
    result = lowtide.optimize(saved(model, folder), folder / "out", **PATIENT, **options)
    return result, onnx.load(folder / "out/model.onnx")


def test_an_old_model_is_converted_only_to_be_chunked(tmp_path):
    old = wide(opset=8, activation=lambda s, x: s.Clip(x, min=0.0, max=6.0))
    old.ir_version = 3
    old.graph.input.extend(
        onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims)
        for w in old.graph.initializer
    )
    onnx.helper.set_model_props(old, {"author": "a test"})
    result, model = optimized(old, tmp_path)
    assert "chunk" in result.strategy.applied
    assert [value.name for value in model.graph.input] == ["x"]
    assert model.metadata_props == old.metadata_props
    assert_same_answers(old, model, X)
    _, model = optimized(old, tmp_path, disable=["chunk"])
    assert (model.ir_version, model.opset_import[0].version) == (3, 8)


def test_a_loop_reaches_into_a_function(tmp_path):
    called = wide(activation=lambda s, x: s.Act(x, domain="local"), domains=["local"])
    text = '<domain: "local", opset_import: ["": 18]> Act (a) => (b) { t = Tanh(a) b = Mul(a, t) }'
    called.functions.append(onnx.parser.parse_function(text))
    result, model = optimized(called, tmp_path)
    assert result.measured.after.activation_bytes < result.measured.before.activation_bytes / 4
    assert_same_answers(called, model, X)


def test_the_newest_opset_runs_when_its_operators_are_unchanged(tmp_path):
    newest = wide(opset=onnx.defs.onnx_opset_version())
    newest.ir_version = onnx.IR_VERSION
    result, model = optimized(newest, tmp_path)
    assert result.verification.status == "passed"
    assert result.measured
    assert_same_answers(wide(), model, X)


def test_only_stale_annotations_are_dropped(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18]>
    g (float[n, 4] x) => (float[n, 4] y)
    <float[n, 4] true, float[n, 5] wrong, float[6, 4] sample_only, float[n, n] misnamed> {
        true = Relu(x)  wrong = Neg(true)  sample_only = Abs(wrong)  misnamed = Exp(sample_only)
        y = Neg(misnamed)
    }"""
    _, model = optimized(onnx.parser.parse_model(text), tmp_path, dims={"n": 6})
    assert [value.name for value in model.graph.value_info] == ["true"]


def test_trials_share_one_copy_of_the_weights(tmp_path):
    path = saved(wide(), tmp_path)
    model = load_model(path)
    (folder := tmp_path / "trials").mkdir()
    shared = SharedWeights(folder)
    trials = [shared.write(clone_model(model).ir) for _ in range(3)]
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1.1 * path.stat().st_size
    for trial in trials:
        assert_same_answers(path, trial, X)


def test_a_batch_of_one_in_the_sample_is_not_taken_for_granted(tmp_path):
    s = Sketch()
    x = s.Add(s.input("x", "batch", 2048, 16), s.input("shift", "batch", 1, 16))
    hidden = s.Relu(s.MatMul(x, s.weight(16, 2048)))
    original = s.model(s.MatMul(hidden, s.weight(2048, 16)))
    result, model = optimized(original, tmp_path, dims={"batch": 1})
    assert "chunk" in result.strategy.applied
    assert "other shape" in result.verification.method
    x = np.stack([X["x"], -X["x"], 2 * X["x"]])
    assert_same_answers(original, model, {"x": x, "shift": x[:, :1].copy()})


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells which pages are a file's.")
def test_mapped_weights_do_not_count_as_activations(tmp_path):
    s = Sketch()
    y = s.ReduceMax(s.Gather(s.weight(8192, 2048), s.input("ids", 256, dtype=np.int64)))
    onnx.save(s.model(y), tmp_path / "net.onnx", save_as_external_data=True, location="weights")
    ids = {"ids": np.arange(256) * 32}
    with Session(tmp_path / "net.onnx", ids, threads=1, timeout_seconds=60) as session:
        assert session.measure()[0].run_bytes < 12 << 20
