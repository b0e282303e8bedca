"""Following the advice gives what it says, and no floor is claimed without a bound."""

import math

import numpy as np
import pytest

import lowtide
from examples import transformer
from lowtide.targets.onnxruntime.latency import LatencyModel
from tests.onnx_models import Sketch, saved

pytestmark = pytest.mark.slow

OPTIONS = {"cores": 1, "cache": False}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine must not cut the advice short, or veto what it offered."""
    monkeypatch.setattr("lowtide.pipeline.onnx.advice._MOST_OWN_SECONDS", 600)
    monkeypatch.setattr("lowtide.pipeline.onnx.baseline._LATENCY_NOISE", math.inf)
    slowed_by(0, monkeypatch)


def slowed_by(excess, monkeypatch):
    def timed(self, program, afresh):
        return self.modelled_overhead(program) + excess * bool(program.loops)

    monkeypatch.setattr(LatencyModel, "timed_overhead", timed)


def convolutions():
    s = Sketch()
    y = s.input("x", 1, 3, 320, 320)
    for before, after in [(3, 32), (32, 32), (32, 32), (32, 3)]:
        y = s.Relu(s.Conv(y, s.weight(after, before, 5, 5), pads=[2] * 4))
    return s.model(y)


def assert_true(advice, first, path, **options):
    second = lowtide.optimize(path, path.with_name("second"), **options | advice.options)
    held_bytes = second.measured.after.activation_bytes
    assert held_bytes < first.measured.after.activation_bytes
    assert held_bytes <= 1.1 * advice.memory_bytes + (1 << 19)
    return second


@pytest.mark.parametrize("excess", [0, 0.4], ids=["as modelled", "slower"])
def test_more_overhead_gives_the_memory_that_was_offered(tmp_path, monkeypatch, excess):
    slowed_by(excess, monkeypatch)
    path, options = saved(convolutions(), tmp_path), OPTIONS | {"max_overhead": "2%"}
    first = lowtide.optimize(path, tmp_path / "first", **options)
    advice = first.alternatives[0]
    assert advice.flags.startswith("--max-overhead")
    assert not any("Little more" in warning for warning in first.warnings)
    assert_true(advice, first, path, **options)


def test_frozen_shapes_give_the_memory_that_was_offered(tmp_path):
    """The loops would slow a dynamic model's tiny inputs, and a frozen one has none."""
    path = saved(transformer.build(layers=1, dynamic=True), tmp_path)
    options = OPTIONS | {"dims": {"batch": 2, "sequence": 512}}
    first = lowtide.optimize(path, tmp_path / "first", **options)
    (advice,) = (each for each in first.alternatives if each.flags == "--freeze-shapes")
    assert_true(advice, first, path, **options)


def test_a_missed_budget_gets_the_overhead_that_meets_it(tmp_path):
    path = saved(convolutions(), tmp_path)
    options = OPTIONS | {"budget": "30%", "max_overhead": "2%"}
    first = lowtide.optimize(path, tmp_path / "first", **options)
    assert first.budget_met is False
    (advice,) = first.alternatives
    assert assert_true(advice, first, path, **options).budget_met


def test_little_more_can_be_gained_only_where_the_outputs_are_the_memory(tmp_path):
    s = Sketch()
    path = saved(s.model(s.Tile(s.input("x", 64, 64), np.array([16, 64]))), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", **OPTIONS)
    assert any("Little more" in each and "16.0 MiB" in each for each in result.warnings)


def test_a_missed_budget_is_not_blamed_on_a_floor_below_it(tmp_path):
    """Three tensors of 4 MiB are live at once, but no node needs more than two."""
    s = Sketch()
    first = s.Tile(s.input("x", 64, 64), np.array([16, 16]))
    last = s.ReduceSum(s.Sin(s.Cos(first)))
    path = saved(s.model(s.ReduceSum(s.Add(first, last))), tmp_path)
    result = lowtide.optimize(
        path, tmp_path / "out", budget="9MiB", disable="chunk,recompute", **OPTIONS
    )
    (warning,) = (each for each in result.warnings if "not met" in each)
    assert "floor" not in warning
    assert "onnxruntime holds" in warning
    assert "planned peak of 12.0 MiB" in warning
