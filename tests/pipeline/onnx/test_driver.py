import json
import zipfile

import numpy as np
import onnx
import pytest

import lowtide
from examples import transformer
from lowtide.contract.errors import BadInput, MissingDimensions
from lowtide.graph.onnx.files import load_model
from lowtide.passes.base import Applied
from lowtide.passes.chunk import Chunk
from lowtide.runtime.ort.failures import TooLarge
from lowtide.runtime.ort.session import Session
from tests.onnx_models import Sketch, assert_same_answers, saved

pytestmark = pytest.mark.slow

# Whether a rewrite is fast enough depends on the machine, and these tests must not.
PATIENT = {"max_overhead": "900%", "time_limit": 2}
SIZES = {"batch": 4, "sequence": 384}


def tokens(batch, sequence):
    ids = np.random.default_rng(1).integers(0, 1000, (batch, sequence))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def interface(model):
    return [value.SerializeToString() for value in (*model.graph.input, *model.graph.output)]


@pytest.fixture
def encoder(tmp_path):
    model = transformer.build(layers=1, dynamic=True)
    onnx.helper.set_model_props(model, {"author": "a test"})
    return saved(model, tmp_path)


def test_a_frozen_transformer_needs_a_fraction_of_the_memory(encoder, tmp_path):
    out = tmp_path / "out"
    result = lowtide.optimize(encoder, out, dims=SIZES, freeze_shapes=True, **PATIENT)
    assert result.verification.status == "passed"
    assert "chunk" in result.strategy.applied
    assert result.measured.after.activation_bytes < result.measured.before.activation_bytes / 4
    assert_same_answers(encoder, out / "model.onnx", tokens(4, 384))
    model = onnx.load(out / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim] == [4, 384]
    schedule = json.loads((out / "plan.json").read_text())["schedule"]
    assert set(schedule) <= {
        node.name for node in load_model(out / "model.onnx").ir.graph.all_nodes()
    }


def test_a_dynamic_model_stays_a_drop_in(encoder, tmp_path):
    out = tmp_path / "out"
    result = lowtide.optimize(encoder, out, dims=SIZES, budget="50%", time_limit=2)
    assert result.budget_met
    assert result.budget_bytes == result.measured.before.activation_bytes // 2
    before, after = onnx.load(encoder), onnx.load(out / "model.onnx")
    assert interface(after) == interface(before)
    assert after.metadata_props == before.metadata_props
    for shape in [(1, 1), (3, 131), (9, 512)]:
        assert_same_answers(before, after, tokens(*shape))


def test_a_budget_out_of_reach_names_what_holds_the_floor(encoder, tmp_path):
    result = lowtide.optimize(encoder, tmp_path / "out", dims=SIZES, budget="1KiB", time_limit=1)
    assert result.budget_met is False
    assert any("not met" in warning and "floor" in warning for warning in result.warnings)


def test_the_arena_target_plans_the_model_that_it_writes(encoder, tmp_path):
    out = tmp_path / "out"
    result = lowtide.optimize(encoder, out, dims=SIZES, target="arena", time_limit=3)
    assert result.verification.status == "passed"
    assert result.planned.after.arena_bytes < result.planned.before.arena_bytes / 3
    assert_same_answers(encoder, out / "model.onnx", tokens(2, 77))


def test_a_rewrite_with_other_answers_is_dropped(encoder, tmp_path, monkeypatch):
    impostor = saved(transformer.build(layers=0, dynamic=True), tmp_path, "impostor.onnx")
    wrong = load_model(impostor)
    monkeypatch.setattr(Chunk, "apply", lambda _, given, __: Applied(given.rewritten(wrong), ""))
    options = {"dims": {"batch": 2, "sequence": 256}, "disable": "simplify,release,pin", **PATIENT}
    result = lowtide.optimize(encoder, tmp_path / "out", **options)
    assert any("outputs differ" in warning for warning in result.warnings)
    assert result.measured.after == result.measured.before
    assert_same_answers(encoder, tmp_path / "out/model.onnx", tokens(2, 9))


def test_a_winner_that_is_too_large_to_run_leaves_the_job_unmeasured(tmp_path, monkeypatch):
    measured = []

    def only_once(session, workload, measure=Session.measure):
        measured.append(session)
        if len(measured) > 1:
            raise TooLarge("onnxruntime was killed, most likely for lack of memory.")
        return measure(session, workload)

    monkeypatch.setattr(Session, "measure", only_once)
    s = Sketch()
    wide = s.Relu(s.MatMul(s.input("x", "rows", 16), s.weight(16, 2048)))
    path, out = saved(s.model(s.MatMul(wide, s.weight(2048, 16))), tmp_path), tmp_path / "out"
    result = lowtide.optimize(path, out, dims={"rows": 1024}, **PATIENT)
    assert (len(measured), result.measured, result.verification.status) == (2, None, "passed")
    assert any("planned ones" in each and "lack of memory" in each for each in result.warnings)
    assert "chunk" in result.strategy.applied
    assert "release" not in result.strategy.applied
    assert_same_answers(path, out / "model.onnx", {"x": np.ones((700, 16), np.float32)})


def test_random_operators_are_seeded_alike_and_left_unseeded(tmp_path):
    s = Sketch()
    x = s.input("x", 2048, 16)
    noisy = s.Add(x, s.RandomNormalLike(x))
    wide = s.Relu(s.MatMul(noisy, s.weight(16, 2048)))
    path = saved(s.model(s.MatMul(wide, s.weight(2048, 16))), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", **PATIENT)
    assert "chunk" in result.strategy.applied
    nodes = load_model(tmp_path / "out/model.onnx").ir.graph.all_nodes()
    (node,) = (each for each in nodes if "Random" in each.op_type)
    assert not node.attributes


def test_external_data_in_a_zip_comes_back_as_external_data(tmp_path):
    model = transformer.build(batch=2, sequence=16, layers=1)
    original = saved(model, tmp_path, "whole.onnx")
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="weights.bin")
    with zipfile.ZipFile(tmp_path / "net.zip", "w") as archive:
        for name in ("net.onnx", "weights.bin"):
            archive.write(tmp_path / name, name)
    lowtide.optimize(tmp_path / "net.zip", tmp_path / "out", time_limit=1)
    assert (tmp_path / "out/model.onnx.data").exists()
    assert_same_answers(original, tmp_path / "out/model.onnx", tokens(2, 16))


def test_a_model_that_cannot_run_says_so(tmp_path):
    s = Sketch()
    path = saved(s.model(s.Fancy(s.input("x", 8, 8), domain="acme"), domains=["acme"]), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out")
    assert result.verification.status == "skipped"
    assert "Fancy" in result.verification.reason
    assert result.measured is None


def test_agreeing_on_nothing_but_nan_is_pointed_out(tmp_path):
    s = Sketch()
    wide = s.Concat(*[s.input("x", 512, 16)] * 256, axis=1)
    path = saved(s.model(s.ReduceSum(s.Log(s.Neg(s.Abs(wide))), np.array([1]))), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", **PATIENT)
    assert "chunk" in result.strategy.applied
    assert any("only NaN" in warning for warning in result.warnings)


def test_dynamic_dimensions_need_sizes(encoder, tmp_path):
    with pytest.raises(MissingDimensions) as caught:
        lowtide.optimize(encoder, tmp_path / "out")
    assert caught.value.dimensions == ["batch", "sequence"]


def test_inputs_that_the_model_refuses_are_bad_input(encoder, tmp_path):
    feeds = tokens(2, 8) | {"input_ids": np.full((2, 8), 10**6)}
    with pytest.raises(BadInput, match="sample inputs"):
        lowtide.optimize(encoder, tmp_path / "out", inputs=feeds)


def test_inspecting_names_the_attention_scores(encoder):
    found = lowtide.inspect(encoder, dims=SIZES)
    assert found.floor_bytes >= 2 * 4 * 4 * 384 * 384 * 4
    assert "attention" in found.floor_node
