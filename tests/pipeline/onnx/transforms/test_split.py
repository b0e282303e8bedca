import numpy as np
import onnx
import pytest

import lowtide
from lowtide.cli.summary import print_result
from lowtide.contract.options import Options
from lowtide.pipeline.onnx.transforms import split
from tests.onnx_models import Sketch, saved, session
from tests.passes.split.test_cuts import chained, rows

pytestmark = pytest.mark.slow

QUICK = {"disable": "simplify,chunk,order,recompute,pack,pool", "time_limit": 1}


def layers(s, batch=4):
    value = s.input("x", batch, 32)
    for _ in range(2):
        value = s.Tanh(s.MatMul(value, s.weight(32, 32)))
    return value


def test_a_dynamic_model_becomes_verified_stages_with_their_own_data(tmp_path, capsys):
    s, out = Sketch(), tmp_path / "out"
    model = s.model(last := layers(s, "batch"))
    (want,) = session(model).run(None, feeds := rows(7, 32))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True)
    result = lowtide.optimize(tmp_path / "in.onnx", out, dims={"batch": 4}, stages=2, **QUICK)
    assert "stages" in result.strategy.applied
    assert "2 chained stages ran" in result.verification.method
    assert [(out / f"stage-{at}.onnx.data").stat().st_size for at in (0, 1)] == [4096, 4096]
    got = chained([out / stage.file for stage in result.split.stages], feeds)[last]
    np.testing.assert_allclose(got, want, atol=1e-6)
    print_result(result, Options(), out)
    for text in (capsys.readouterr().out, (out / "report.html").read_text()):
        assert "stage-1.onnx" in text
        assert "8 micro-batches" in text


def test_a_random_training_step_keeps_its_weights_as_defaults(tmp_path):
    s, out = Sketch(), tmp_path / "out"
    value = layers(s)
    loss = s.ReduceMean(s.Mul(value, s.RandomUniform(shape=[4, 32])), keepdims=0)
    path = saved(s.model(loss), tmp_path)
    result = lowtide.optimize(path, out, gradient=loss, learning_rate=0.1, stages=2, **QUICK)
    assert result.verification.status == "passed"
    values = chained([out / stage.file for stage in result.split.stages], rows(4, 32))
    assert {"w0.next", "w1.next"} <= values.keys()


def test_too_many_stages_are_refused_before_anything_is_run(tmp_path):
    s, seen = Sketch(), []
    path = saved(s.model(layers(s)), tmp_path)
    with pytest.raises(lowtide.BadInput, match="at most 4 stages"):
        lowtide.optimize(path, tmp_path / "out", stages=5, on_progress=seen.append)
    assert "baseline" not in {each.stage for each in seen}


@pytest.mark.parametrize(("runs", "cause"), [(True, "Its outputs differ"), (False, "otherwise")])
def test_stages_that_give_other_answers_are_not_shipped(tmp_path, monkeypatch, runs, cause):
    def spoiled(cut, carve=split.stage_models):
        models = carve(cut)
        models[-1].ir.graph[-1].op_type = "Sigmoid"
        return models

    monkeypatch.setattr(split, "stage_models", spoiled)
    s = Sketch()
    last = layers(s) if runs else s.Tanh(s.Fancy(layers(s), domain="acme"))
    path = saved(s.model(last, domains=["acme"]), tmp_path)
    with pytest.raises(lowtide.BadInput, match=cause):
        lowtide.optimize(path, tmp_path / "out", stages=2, **QUICK)


def test_stages_of_a_model_that_cannot_run_are_said_to_be_unrun_and_uneven(tmp_path):
    s = Sketch()
    wide = s.MatMul(layers(s), table := s.weight(32, 10_000))
    s.nodes.append(onnx.helper.make_node("Mystery", [wide], ["y"], domain="custom"))
    path = saved(s.model("y", domains=["custom"]), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", stages=2, **QUICK)
    assert result.verification.status == "skipped"
    assert "chained stages were not run" in result.verification.method
    assert (tmp_path / "out" / "stage-1.onnx").exists()
    assert any(f"uneven, because {table} alone" in each for each in result.warnings)
