"""The round of order, recompute and pin, in a job for onnxruntime."""

import onnx
import pytest

import lowtide
from tests.onnx_models import Sketch, assert_same_answers, saved
from tests.passes.branchy_models import GROWTH, WIDTH, feeds, long_lived, running_sum

pytestmark = pytest.mark.slow


@pytest.fixture
def optimize(tmp_path):
    def run(model, disable="", **options):
        options |= {"max_overhead": "2000%", "disable": f"chunk,release{disable and ','}{disable}"}
        return lowtide.optimize(saved(model, tmp_path), tmp_path / "out", **options)

    return run


def test_onnxruntime_is_held_to_a_better_order_than_its_own(optimize):
    result = optimize(running_sum(128, "MatMul"), disable="recompute")
    assert "pin" in result.strategy.applied
    assert result.measured.after.activation_bytes < 0.7 * result.measured.before.activation_bytes


def test_cheap_tensors_are_recomputed_in_the_frozen_model(optimize, tmp_path):
    result = optimize(original := long_lived("rows"), dims={"rows": 128}, freeze_shapes=True)
    assert {"recompute", "pin"} <= set(result.strategy.applied)
    written = onnx.load(tmp_path / "out/model.onnx")
    assert [d.dim_value for d in written.graph.input[0].type.tensor_type.shape.dim] == [128, WIDTH]
    assert_same_answers(original, written, feeds(128))


@pytest.mark.parametrize("name", ["recompute", "pin"])
def test_nothing_is_recomputed_without_leave(optimize, name):
    result = optimize(long_lived(128), disable=name)
    assert not {"recompute", "pin"} & set(result.strategy.applied)
    assert result.planned.after.peak_bytes == result.planned.before.peak_bytes


def test_a_peak_of_one_operator_gets_no_search(optimize):
    sketch = Sketch()
    wide = sketch.Tile(sketch.input("x", 64, WIDTH), [1, GROWTH])
    result = optimize(sketch.model(sketch.Softmax(wide)))
    assert not {"order", "recompute", "pin"} & {stage.name for stage in result.stages}
