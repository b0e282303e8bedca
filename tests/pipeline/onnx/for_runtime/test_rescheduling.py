import math

import pytest
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.onnx.for_runtime.rescheduling import propose_schedules
from lowtide.pipeline.onnx.goal import Goal

from lowtide.contract.options import parse_options
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.pipeline.job import Context
from lowtide.pipeline.onnx.reference import size_model
from tests.onnx_models import Sketch, assert_same_answers, saved
from tests.passes.branchy_models import GROWTH, WIDTH, feeds, long_lived, running_sum

BASE_BYTES = 1 << 20


@pytest.fixture
def propose(tmp_path):
    def run(model, max_overhead=math.inf, spent=0.0, **options):
        path = saved(model, tmp_path)
        context = Context(path, parse_options(options), scratch=tmp_path, output=tmp_path)
        subject = size_model(context, load_model(path))
        base = Candidate(subject.unfrozen, BASE_BYTES, spent, changes={"chunk": "Made loops."})
        return propose_schedules(context, subject, base, Goal(None, max_overhead))

    return run


def test_a_bad_order_gets_a_better_one_on_top_of_the_base(propose):
    best, *_ = propose(running_sum(64, "MatMul"))
    assert best.changes.keys() == {"chunk", "order"}
    assert best.peak_bytes < BASE_BYTES / 2
    assert best.overhead == 0


@pytest.mark.slow
def test_cheap_tensors_are_recomputed_in_the_frozen_model(propose, tmp_path):
    original = long_lived("rows")
    *_, best = propose(original, dims={"rows": 64}, freeze_shapes=True)
    assert "recompute" in best.changes
    assert best.model.ir.graph.inputs[0].shape == (64, WIDTH)
    assert_same_answers(original, save_model(best.model, tmp_path / "out"), feeds(64))


@pytest.mark.parametrize(
    "limits", [{"disable": "recompute"}, {"max_overhead": 0.9, "spent": 0.9}], ids=str
)
def test_nothing_is_recomputed_without_leave(propose, limits):
    assert propose(long_lived(64), **limits) == []


@pytest.mark.slow
def test_recomputation_takes_only_the_overhead_that_is_left(propose):
    *_, best = propose(long_lived(64), max_overhead=0.6, spent=0.2)
    assert 0.2 < best.overhead <= 0.6


def test_a_peak_of_one_operator_gets_no_proposal(propose):
    sketch = Sketch()
    wide = sketch.Tile(sketch.input("x", 64, WIDTH), [1, GROWTH])
    assert propose(sketch.model(sketch.Softmax(wide))) == []
