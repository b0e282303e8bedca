import json

import numpy as np
import onnx
import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.running import RunOptions
from lowtide.graph.onnx.files import save_model
from lowtide.passes.release import release
from lowtide.pipeline import optimize
from lowtide.pipeline.run.runner import run
from tests.graph import textual
from tests.graph.textual import parse, write

ATTENTION = """g (float[N, 16] x) => (float[N, 16] y) <int64[2] shape = {-1, 16}> {
    t = Transpose(x) s = MatMul(x, t) a = Tanh(s) b = Mul(a, a) c = Add(b, a) p = Softmax(c)
    m = MatMul(p, x) e = Exp(m) f = Add(e, m) y = Reshape(f, shape) }"""
HALVING = """g (float[2] w) => (float loss, float[2] next) <float half = {0.5}> {
    next = Mul(w, half) loss = ReduceSum<keepdims = 0>(w) }"""


def rows(count):
    return {"x": np.random.default_rng(0).standard_normal((count, 16), np.float32)}


def assert_right(ran, folder, feeds):
    [expected] = textual.run(parse(folder, ATTENTION), feeds)
    np.testing.assert_allclose(ran.outputs["y"], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_folder_is_run_by_its_plan_or_planned_afresh(tmp_path):
    folder = tmp_path / "out"
    options = Options(target="arena", dims={"N": 512}, budget="25%", time_limit=2)
    result = optimize(write(tmp_path, ATTENTION), folder, options)
    assert "poisoned, and gave onnxruntime's answers" in result.verification.method
    assert "chunk" in result.strategy.applied

    ran = run(folder, rows(512), RunOptions(check=True))
    assert_right(ran, tmp_path, rows(512))
    assert ran.summary.arena_bytes == result.planned.after.arena_bytes
    assert not ran.summary.warnings

    ran = run(folder, rows(37), RunOptions(check=True))
    assert_right(ran, tmp_path, rows(37))
    assert "planned afresh" in ran.summary.warnings[0]

    plan = json.loads((folder / "plan.json").read_text())
    plan["buffers"] = [buffer | {"offset": 0} for buffer in plan["buffers"]]
    for text, cause in {json.dumps(plan): "overlap", "{": "damaged"}.items():
        (folder / "plan.json").write_text(text)
        with pytest.raises(BadInput, match=cause):
            run(folder, rows(512), RunOptions())


def test_a_model_whose_shapes_are_hidden_from_onnxruntime_still_gets_an_arena(tmp_path):
    hidden = save_model(release(parse(tmp_path, ATTENTION), hide_shapes=True), tmp_path / "out")
    ran = run(hidden, rows(32), RunOptions(check=True))
    assert_right(ran, tmp_path, rows(32))
    assert not ran.summary.outside_arena


def test_steps_feed_outputs_back_and_report_each_loss(tmp_path, device):
    path, feeds = write(tmp_path, HALVING), {"w": np.float32([3, 5])}
    ran = run(
        path, feeds, RunOptions(device=device, loop_size=4, feed_back={"next": "w"}, check=True)
    )
    assert ran.summary.scalars == {"loss": [8, 4, 2, 1]}
    assert feeds["w"].tolist() == [3, 5]
    assert "same inputs" in run(path, feeds, RunOptions(loop_size=2)).summary.warnings[0]
    with pytest.raises(BadInput, match="Did you mean next"):
        run(path, feeds, RunOptions(feed_back={"nxt": "w"}))
    with pytest.raises(BadInput, match="Output loss gives w the shape"):
        run(path, feeds, RunOptions(loop_size=2, feed_back={"loss": "w"}))

    model = onnx.load(path)
    model.graph.node[0].output[0] = model.graph.output[1].name = "w.next"
    onnx.save(model, path)
    assert run(path, feeds, RunOptions(loop_size=3)).summary.scalars == {"loss": [8, 4, 2]}


def test_fallbacks_and_values_sized_by_data_are_reported(tmp_path, device):
    text = "g (float[2, 2] x) => (float d, int64[2, ?] at) { d = Det(x) at = NonZero(x) }"
    ran = run(write(tmp_path, text), {"x": np.float32([[2, 0], [0, 3]])}, RunOptions(device=device))
    assert ran.outputs["d"] == pytest.approx(6)
    assert ran.summary.fallback_operators == ["Det"]
    assert [(each.name, each.size_bytes) for each in ran.summary.outside_arena] == [("at", 32)]
    assert len(ran.summary.warnings) == 2


def test_the_largest_value_outside_the_arena_is_named_first(tmp_path):
    text = """g (float[3] x, float[9] y) => (int64[1, ?] few, int64[1, ?] many) {
        few = NonZero(x) many = NonZero(y) }"""
    feeds = {"x": np.ones(3, np.float32), "y": np.ones(9, np.float32)}
    summary = run(write(tmp_path, text), feeds, RunOptions()).summary
    assert [each.name for each in summary.outside_arena] == ["many", "few"]
    assert "Kept 2 values" in summary.warnings[0]
    assert "The largest is many, of 72 B" in summary.warnings[0]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("local.Odd(x, i)", r"local\.Odd is not a standard"),
        ("Gather(x, i)", "outside the 2 entries"),
    ],
)
def test_what_cannot_run_is_named(tmp_path, node, cause):
    path = write(tmp_path, f"g (float[2] x, int64[1] i) => (float[1] y) {{ y = {node} }}")
    with pytest.raises(BadInput, match=cause):
        run(path, {"x": np.zeros(2, np.float32), "i": np.int64([2])}, RunOptions())


def test_random_operators_follow_the_seed(tmp_path, device):
    text = """g (float[4000] x) => (float[4000] n, float[4000] u, float[4000] b) {
        n = RandomNormalLike<mean = 3.0, scale = 2.0>(x) b = Bernoulli(x)
        u = RandomUniform<low = 1.0, high = 2.0, shape = [4000]>() }"""
    path, feeds = write(tmp_path, text), {"x": np.full(4000, 0.2, np.float32)}
    first, again, other = (
        run(path, feeds, RunOptions(device=device, seed=s)).outputs for s in (1, 1, 2)
    )
    assert all((first[name] == again[name]).all() for name in first)
    assert all((first[name] != other[name]).any() for name in first)
    seen = [first["n"].mean(), first["n"].std(), first["u"].mean(), first["b"].mean()]
    assert seen == pytest.approx([3, 2, 1.5, 0.2], rel=0.1)
