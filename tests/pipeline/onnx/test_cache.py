"""The plan cache on ONNX models: each hit is held to onnxruntime on the new checkpoint."""

import re
from unittest.mock import Mock

import pytest

import lowtide
from lowtide.passes.chunk import Chunk
from lowtide.passes.fuse import Fuse
from lowtide.passes.order import Order
from lowtide.passes.pack import Pack
from lowtide.passes.pin import Pin
from lowtide.passes.recompute import Recompute
from lowtide.pipeline.onnx import driver
from lowtide.pipeline.plan_store import FolderStore
from lowtide.runtime.ort.failures import Rejected
from lowtide.targets.base import Metrics
from lowtide.targets.onnxruntime.activations import OnnxRuntime
from tests.onnx_models import Sketch, assert_same_answers, saved
from tests.passes.branchy_models import feeds, long_lived
from tests.pipeline.checkpoints import fine_tuned

pytestmark = pytest.mark.slow

# Whether a rewrite is fast enough depends on the machine, and these tests must not.
PATIENT = {"max_overhead": "2000%", "time_limit": 1, "iterations": 200, "cores": 1}
LOOPS_ONLY = {"budget": "60%", "disable": "release,order,recompute"}
SAME = {"strategy", "frontier", "lower_bound", "packing", "planned", "budget_met"}


def attention(rows, custom=False):
    s = Sketch()
    x = s.input("x", rows, 16)
    q, k, v = (s.MatMul(x, s.weight(16, 16)) for _ in range(3))
    y = s.MatMul(s.Softmax(s.MatMul(q, s.Transpose(k))), v)
    return s.model(s.Fancy(y, domain="acme"), domains=["acme"]) if custom else s.model(y)


def diamond(rows):
    s = Sketch()
    a = s.Tanh(s.Add(s.input("x", rows, 16), s.weight(16)))
    return s.model(s.Mul(a, s.Softmax(a)))


def breadth_first(rows):
    s = Sketch()
    x = s.input("x", rows, 16)
    wides = [s.MatMul(x, s.weight(16, 256)) for _ in range(3)]
    return s.model(s.Sum(*(s.ReduceMax(wide, [1]) for wide in wides)))


def optimize(model, folder, **options):
    return lowtide.optimize(saved(model, folder), folder / "out", **PATIENT | options)


def explanations(result, names):
    """What names parts of the model, with those names changed."""
    parts = [result.peak, *result.recomputed_edges]
    text = " ".join(part.model_dump_json() for part in parts)
    summaries = "\n".join(stage.summary for stage in result.stages)
    text += " ".join(re.findall(r"(?:Wrote \d+ loop|Wrapped|Held).*", summaries))
    return re.sub(r"\b[a-z]+\d+(:\d+)?", lambda found: names.get(found[0], found[0]), text)


@pytest.mark.parametrize(
    ("build", "rows", "options", "applied"),
    [
        (attention, 1024, LOOPS_ONLY, {"chunk"}),
        (long_lived, 128, {"disable": "chunk", "budget": "50%"}, {"recompute", "pin"}),
        (diamond, 4, {}, set()),
        (diamond, 256, {"target": "arena", "disable": "chunk,recompute,in_place"}, {"fuse"}),
        (long_lived, 8, {"target": "arena", "disable": "chunk,fuse"}, {"recompute"}),
        (breadth_first, 8, {"target": "arena", "disable": "chunk,fuse,recompute"}, {"order"}),
        (attention, 256, {"target": "arena", "disable": "fuse,recompute"}, {"chunk"}),
    ],
    ids=["loops", "pinned", "reference", "fused", "recomputed", "ordered", "arena loops"],
)
def test_a_fine_tuned_model_gets_the_same_rewrite(
    tmp_path, monkeypatch, build, rows, options, applied
):
    first = optimize(model := build(rows), tmp_path, **options)
    assert applied <= set(first.strategy.applied)
    for pass_ in (Chunk, Fuse, Order, Recompute, Pin, Pack):
        monkeypatch.setattr(pass_, "propose", None)
    monkeypatch.setattr(OnnxRuntime, "estimate", None)
    other, names = fine_tuned(model)
    second = optimize(other, tmp_path, **options)
    assert (first.plan_reused, second.plan_reused) == (False, True)
    assert second.model_dump(include=SAME) == first.model_dump(include=SAME)
    assert explanations(second, {}) == explanations(first, names)
    assert second.verification.method == first.verification.method
    assert second.measured
    assert_same_answers(other, tmp_path / "out/model.onnx", feeds(rows))


def test_a_model_that_cannot_be_run_has_its_loops_verified_again(tmp_path):
    optimize(model := attention(256, custom=True), tmp_path)
    result = optimize(fine_tuned(model)[0], tmp_path)
    assert (result.plan_reused, result.measured) == (True, None)
    assert "chunk" in result.strategy.applied
    assert result.verification.status == "passed"


def test_a_rewrite_that_no_longer_holds_is_set_aside(tmp_path, monkeypatch):
    first = optimize(model := attention(1024), tmp_path, **LOOPS_ONLY)
    before, after = first.measured.before.activation_bytes, first.measured.after.activation_bytes
    outcomes = {
        "outputs differ": Mock(side_effect=Rejected("Its outputs differ.")),
        "slower": Mock(return_value=Mock(metrics=Metrics(after, overhead=99))),
        "budget": Mock(return_value=Mock(metrics=Metrics(before * 3 // 4))),
    }

    def deliver(job, baseline, target, program, real=driver.deliver):
        return outcome() if program.loops else real(job, baseline, target, program)

    monkeypatch.setattr(driver, "deliver", deliver)
    monkeypatch.setattr(Chunk, "propose", search := Mock(return_value=[]))
    monkeypatch.setattr(FolderStore, "put", Mock())
    for words in outcomes:
        outcome = outcomes[words]
        result = optimize(model, tmp_path, **LOOPS_ONLY)
        assert words in next(stage.summary for stage in result.stages if stage.name == "recall")
        assert not result.plan_reused
        assert "chunk" not in result.strategy.applied
    assert search.call_count == len(outcomes)
