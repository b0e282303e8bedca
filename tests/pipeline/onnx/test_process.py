"""Whole jobs with `memory=process`, and the whole process under either objective."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import lowtide
from lowtide.passes.weights import external
from lowtide.pipeline.onnx import delivery
from tests.onnx_models import Sketch, assert_same_answers, saved

pytestmark = pytest.mark.slow

MIB = 1 << 20
FEEDS = {"x": np.random.default_rng(0).standard_normal((4, 512), np.float32)}

_SERVE = """
import sys, numpy, onnxruntime
def private():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) * 1024
idle = private()
session = onnxruntime.InferenceSession(sys.argv[1])
for _ in range(3):
    session.run(None, {"x": numpy.ones((4, 512), "float32")})
print(private() - idle)
"""


def heavy():
    """24 MiB of weights, and hardly any activations."""
    s = Sketch()
    value = s.input("x", 4, 512)
    for _ in range(24):
        value = s.Tanh(s.MatMul(value, s.weight(512, 512)))
    return s.model(value)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    saved(heavy(), folder := tmp_path_factory.mktemp("process"))
    return folder


@pytest.fixture(scope="module")
def mapped(folder):
    options = {"memory": "process", "budget": "12MiB", "cache": False}
    return lowtide.optimize(folder / "model.onnx", folder / "out", **options)


def test_the_budget_bounds_the_private_memory_of_a_stock_session(folder, mapped):
    before, after = mapped.measured.before, mapped.measured.after
    assert mapped.budget_met
    assert before.private_bytes >= before.load_bytes > 24 * MIB
    assert {"external", "prepack"} <= set(mapped.strategy.applied)
    assert_same_answers(heavy(), folder / "out/model.onnx", FEEDS, tolerance=0)
    served = subprocess.check_output([sys.executable, "-c", _SERVE, folder / "out/model.onnx"])
    assert json.loads(served) <= 12 * MIB
    assert after.process_bytes > after.resident_bytes > 24 * MIB > 2 * after.private_bytes


def test_the_free_alternatives_are_measured_and_shown(folder, mapped):
    page = (folder / "out/report.html").read_text()
    assert len(mapped.measured.free_alternatives) == 3
    for each in mapped.measured.free_alternatives:
        assert each.private_bytes > 24 * MIB
        assert each.name in page
    assert "that is the best free alternative" in page


def test_the_result_runs_in_the_executor(folder, mapped):
    ran, own = (lowtide.run(folder / name, FEEDS).outputs for name in ("out", "model.onnx"))
    np.testing.assert_array_equal(*ran.values(), *own.values())


def test_the_default_says_what_the_process_objective_would_give(folder, mapped, tmp_path):
    result = lowtide.optimize(folder / "model.onnx", tmp_path, cache=False)
    assert not (tmp_path / "model.onnx.data").exists()
    # Now and then a fragmented heap adds several weights to one process's peak.
    again = lowtide.optimize(folder / "model.onnx", tmp_path, memory="process", budget="12MiB")
    least_bytes = min(each.measured.after.private_bytes for each in (mapped, again))
    assert abs(result.estimated_process_bytes - least_bytes) < 3 * MIB


def test_optimizing_a_packed_file_again_keeps_it_packed(folder, mapped, tmp_path):
    result = lowtide.optimize(folder / "out/model.onnx", tmp_path, cache=False)
    assert result.measured.after.private_bytes < 12 * MIB
    served = subprocess.check_output([sys.executable, "-c", _SERVE, tmp_path / "model.onnx"])
    assert json.loads(served) < 12 * MIB


def test_a_release_that_maps_no_packing_gets_none_and_is_told_why(tmp_path, monkeypatch):
    monkeypatch.setattr(external, "runtime_release", lambda: (1, 25))
    s, feeds = Sketch(), {"x": FEEDS["x"], "ids": np.arange(4)}
    rows = s.Gather(s.weight(4096, 512), s.input("ids", 4, dtype=np.int64))
    model = s.model(s.MatMul(s.Add(s.input("x", 4, 512), rows), s.weight(512, 512)))
    result = lowtide.optimize(saved(model, tmp_path), tmp_path / "out", memory="process")
    reasons = {each.name: each.reason for each in result.strategy.disabled}
    assert "1.26 and later map them" in reasons["prepack"]
    assert b"prepacked" not in (tmp_path / "out/model.onnx").read_bytes()
    assert result.measured.after.private_bytes < result.measured.before.private_bytes - 6 * MIB
    assert_same_answers(model, tmp_path / "out/model.onnx", feeds)


def test_a_rewrite_that_raises_the_load_peak_is_not_delivered(tmp_path, monkeypatch):
    s = Sketch()
    wide = s.Tanh(s.MatMul(s.input("x", 2048, 8), s.weight(8, 1024)))
    path = saved(s.model(s.MatMul(wide, s.weight(1024, 8))), tmp_path)

    def heavier(baseline, file, after):
        is_own = after is baseline.footprint
        return after if is_own else replace(after, private_load_bytes=100 * MIB)

    monkeypatch.setattr(delivery, "least_loading", heavier)
    result = lowtide.optimize(path, tmp_path / "out", cache=False, disable="release,pin")
    reasons = {each.name: each.reason for each in result.strategy.disabled}
    assert reasons["chunk"] == "It raised the memory of the whole process."
    assert result.measured.after == result.measured.before


@pytest.mark.parametrize("other", [{"target": "arena"}, {"stages": 2}])
def test_options_that_are_about_something_else_are_refused(folder, other):
    with pytest.raises(lowtide.BadInput, match="memory=process is about one model"):
        lowtide.optimize(folder / "model.onnx", folder / "no", memory="process", **other)
