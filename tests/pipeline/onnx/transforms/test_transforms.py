import numpy as np
import onnx
import pytest

import lowtide
from lowtide.runtime.kernels import native_kernels
from tests.onnx_models import Sketch, assert_same_answers, saved, session

QUICK = {"iterations": 20, "cores": 1, "time_limit": 120, "target": "arena"}
PLAIN = {**QUICK, "disable": ["simplify", "chunk", "fuse", "order", "recompute"]}

pytestmark = pytest.mark.slow


def test_micro_batches_train_as_the_whole_batch_does_in_a_share_of_the_memory(tmp_path):
    s = Sketch()
    hidden = s.Tanh(s.MatMul(s.input("x", 11, 128, 2), s.weight(2, 32)))
    hidden = s.Tanh(s.MatMul(hidden, s.weight(32, 32)))
    scores = s.MatMul(s.ReduceMean(hidden, [1], keepdims=0), s.weight(32, 3))
    labels = s.input("labels", 11, dtype=np.int64)
    proto = s.model(loss := s.SoftmaxCrossEntropyLoss(scores, labels, ignore_index=0))
    batch = {"x": s.random.normal(size=(11, 128, 2)).astype("f"), "labels": np.arange(11) % 3}
    np.savez(sample := tmp_path / "batch.npz", **batch)

    def train(name, **options):
        options |= {"gradient": loss, "learning_rate": 0.5, "inputs": sample}
        result = lowtide.optimize(saved(proto, tmp_path), tmp_path / name, **PLAIN, **options)
        return result, lowtide.run(tmp_path / name, sample, loop_size=5, check=True).summary

    (_, whole), (result, split) = train("whole"), train("split", accumulate=4)

    assert "micro-batches ran beside the whole batch" in result.verification.method
    assert split.arena_bytes < 0.36 * whole.arena_bytes
    assert not split.outside_arena
    np.testing.assert_allclose(split.scalars[loss], whole.scalars[loss], rtol=1e-5)


def test_a_model_with_dropout_is_verified_without_it_and_keeps_it(tmp_path):
    s = Sketch()
    hidden = s.Dropout(s.MatMul(s.input("x", 4, 8), s.weight(8, 8)), 0.5, np.array(True))
    path = saved(s.model(loss := s.ReduceSumSquare(hidden, keepdims=0)), tmp_path)

    result = lowtide.optimize(path, tmp_path / "out", gradient=loss, accumulate=2, **PLAIN)

    assert "random draws switched off" in result.verification.method
    step, feeds = session(onnx.load(tmp_path / "out" / "model.onnx")), {"x": np.ones((4, 8), "f")}
    assert len({float(step.run([loss], feeds)[0]) for _ in range(4)}) > 1


def test_half_precision_shrinks_the_arena_and_tells_its_error(tmp_path):
    s = Sketch()
    hidden = s.Relu(s.MatMul(s.input("x", 64, 8), s.weight(8, 256)))
    hidden = s.Relu(s.MatMul(hidden, s.weight(256, 256)))
    # Rounding the table to fp16 would lose the small differences that the second output is.
    table = s.constant(1000 + s.random.normal(size=(8, 8)).astype("f"))
    ids = s.input("ids", 8, dtype=np.int64)
    proto = s.model(s.MatMul(hidden, s.weight(256, 4)), s.Sub(s.Gather(table, ids), 1000.0))
    feeds = {"x": s.random.normal(size=(64, 8)).astype("f"), "ids": np.arange(8)}
    np.savez(sample := tmp_path / "sample.npz", **feeds)

    out = tmp_path / "out"
    result = lowtide.optimize(saved(proto, tmp_path), out, inputs=sample, precision="fp16", **PLAIN)

    stages = {stage.name: stage for stage in result.stages}
    assert "kept 1 more in fp32" in stages["precision"].summary
    assert result.planned.after.arena_bytes < 0.55 * stages["size"].peak_bytes
    assert 1e-5 < result.verification.max_error <= 1e-2
    assert "beside the fp32 one" in result.verification.method
    assert_same_answers(proto, onnx.load(out / "model.onnx"), feeds, 1e-2)
    found = lowtide.run(out, sample, check=True).outputs
    for output, want in zip(proto.graph.output, session(proto).run(None, feeds), strict=True):
        np.testing.assert_allclose(found[output.name], want, atol=1e-2 * np.abs(want).max())


def test_a_model_with_nothing_to_halve_is_refused(tmp_path):
    s = Sketch()
    path = saved(s.model(s.Softmax(s.input("x", 2, 3))), tmp_path)
    with pytest.raises(lowtide.BadInput, match="Leave out the option precision"):
        lowtide.optimize(path, tmp_path / "out", precision="fp16", **QUICK)


def test_rounding_that_onnxruntime_would_skip_keeps_a_node_in_fp32(tmp_path):
    s = Sketch()
    hidden = s.MatMul(s.input("x", 16, 8), s.weight(8, 8))
    back = s.Sub(s.Add(hidden, 2000.0), 2000.0)  # In fp16, this leaves only whole numbers.
    proto = s.model(s.MatMul(back, s.weight(8, 8)))

    result = lowtide.optimize(saved(proto, tmp_path), tmp_path / "out", precision="fp16", **PLAIN)

    assert "more in fp32" in {stage.name: stage for stage in result.stages}["precision"].summary
    feeds = {"x": s.random.normal(size=(16, 8)).astype("f")}
    [found] = lowtide.run(tmp_path / "out", feeds).outputs.values()
    [want] = session(proto).run(None, feeds)
    np.testing.assert_allclose(found, want, atol=1e-2 * np.abs(want).max())


def test_a_model_with_dropout_and_an_operator_of_onnxruntimes_is_verified_in_fp16(tmp_path):
    s = Sketch()
    hidden = s.Dropout(s.MatMul(s.input("x", 4, 8), s.weight(8, 8)), 0.5, np.array(True))
    proto = s.model(s.Gelu(hidden, domain="com.microsoft"), domains=["com.microsoft"])

    result = lowtide.optimize(saved(proto, tmp_path), tmp_path / "out", precision="fp16", **PLAIN)

    assert result.verification.status == "passed"
    assert 1e-5 < result.verification.max_error <= 1e-2


def test_a_range_probe_that_fails_ends_the_job(tmp_path, monkeypatch):
    s = Sketch()
    path = saved(s.model(s.Softmax(s.MatMul(s.input("x", 4, 4), s.weight(4, 4)))), tmp_path)
    monkeypatch.setitem(native_kernels(), "Softmax", lambda call: call.operand(1))
    with pytest.raises(lowtide.BadInput, match=r"each value's range.*Softmax"):
        lowtide.optimize(path, tmp_path / "out", precision="fp16", **PLAIN)


def test_a_sample_that_overrides_a_weight_leaves_it_trained_from_its_own_value(tmp_path):
    s = Sketch()
    x, w = s.input("x", 4, 8), s.input(s.weight(8, 2), 8, 2)
    proto = s.model(loss := s.ReduceSumSquare(s.MatMul(x, w), keepdims=0))
    sample = {x: np.ones((4, 8), "f"), w: np.zeros((8, 2), "f")}

    options = {"gradient": loss, "learning_rate": 0.1, "inputs": sample}
    lowtide.optimize(saved(proto, tmp_path), tmp_path / "out", **options, **PLAIN)

    found = lowtide.run(tmp_path / "out", {x: sample[x]}).outputs
    assert found[loss] == pytest.approx(session(proto).run(None, {x: sample[x]})[0])
    assert found[f"{w}.grad"].any()
