from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.samples import generate_sample, resize_sample, vary_sample
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.sizes import halved_sizes, resolve_sizes
from tests.graph.textual import parse, run

LIGHT_MODELS = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))

# The names say nothing, so each input's meaning must come from its uses.
ENCODER = """
g (int64[n, t] a, int64[n, t] b, int64[n] c, float[n, t] d, float[1] e, string[n] f)
    => (float[n, t] y, string[n] words)
<float[7] table = {1, 2, 3, 4, 5, 6, 7}, int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
    shifted = Add(a, one) ids = Cast <to = 6> (shifted) found = Gather(table, ids)
    kept = Cast <to = 9> (b)
    s = Shape(a) t = Gather(s, one) ramp = Range(zero, t, one)
    column = Unsqueeze(c, last) within = Less(ramp, column)
    both = And(kept, within) logs = Log(d) chosen = Where(both, found, logs)
    y = Mul(chosen, e) words = Identity(f)
}"""


@pytest.fixture
def encoder(tmp_path):
    return parse(tmp_path, ENCODER)


def at(model, **dims):
    return resolve_sizes(model, Options(dims=dims), None)


def assert_usable(model, sample):
    assert np.isfinite(run(model, sample)[0]).all()
    assert sample["b"].any(axis=1).all()
    assert 0 < sample["c"].min() <= sample["c"].max() <= sample["a"].shape[1]


def test_generated_inputs_fit_their_uses(encoder):
    sample = generate_sample(encoder, at(encoder, n=6, t=40), seed=0)
    assert_usable(encoder, sample)
    assert set(sample["a"].flat) == set(range(6))
    assert (np.diff(sample["b"]) <= 0).all()
    assert not sample["b"].all()
    assert (sample["c"] == 40).all()
    again = generate_sample(encoder, at(encoder, n=6, t=40), seed=0)
    assert all(np.array_equal(sample[name], again[name]) for name in sample)


@pytest.mark.parametrize("rows", [1, 6])
def test_a_varied_sample_differs_in_all_but_its_settings(encoder, rows):
    sample = generate_sample(encoder, at(encoder, n=rows, t=40), seed=0)
    kept = {name: array.copy() for name, array in sample.items()}
    varied = vary_sample(encoder, sample, seed=0)
    assert_usable(encoder, varied)
    assert not any(np.array_equal(varied[name], sample[name]) for name in "abd")
    assert varied["e"] == sample["e"]
    assert all(np.array_equal(sample[name], kept[name]) for name in sample)


@pytest.mark.parametrize("shape", [(), (3,), (4, 5)])
def test_a_sample_of_zeros_is_varied_too(tmp_path, shape):
    model = parse(tmp_path, "g (float[] x) => (float[] y) { y = Neg(x) }")
    varied = vary_sample(model, {"x": np.zeros(shape, np.float32)}, seed=0)["x"]
    assert (varied.shape, varied.dtype) == (shape, np.float32)
    assert varied.all()


def test_a_resized_sample_stays_usable(encoder):
    sizes = at(encoder, n=2, t=80)
    sample = generate_sample(encoder, sizes, seed=0)
    sample["b"][1] = np.arange(80) >= 70
    for other in [*halved_sizes(encoder, sizes), at(encoder, n=5, t=100)]:
        resized = resize_sample(encoder, sample, other)
        assert_usable(encoder, resized)
        assert all(resized[name].shape == info.shape for name, info in other.items())
        assert resized["d"][0, 0] == sample["d"][0, 0]


def test_inputs_beyond_the_limit_are_not_generated(encoder):
    with pytest.raises(BadInput, match="inputs alone"):
        generate_sample(encoder, at(encoder, n=1 << 20, t=1 << 20), seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("path", LIGHT_MODELS, ids=lambda path: path.stem)
def test_old_models_resolve(path):
    model = load_model(path)
    assert unresolved(model.ir, infer_shapes(model.ir, at(model))) == []


@pytest.mark.slow
def test_an_old_model_runs_on_generated_inputs(tmp_path):
    model = load_model(next(path for path in LIGHT_MODELS if "squeezenet" in path.name))
    session = onnxruntime.InferenceSession(save_model(model, tmp_path))
    assert np.isfinite(session.run(None, generate_sample(model, at(model), seed=0))[0]).all()


FUSED = """
<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
g (float[n, t, 16] a, int32[n, t] b, int32[n] c, float[n, 1, p, 16] d, int32[n] e, int32[1] f,
    int64[n, t] g) => (float[n, t, 16] y, float[n, 1, all, 16] k, float[n, 1, all, 16] v)
<int64[2] rows = {9, 8}> {
    table = ConstantOfShape(rows)
    turned = com.microsoft.RotaryEmbedding(a, g, table, table)
    masked = com.microsoft.MultiHeadAttention <num_heads = 1> (turned, a, a, "", b)
    cut = com.microsoft.MultiHeadAttention <num_heads = 1> (masked, a, a, "", c)
    y, k, v = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
        (cut, a, a, d, d, e, f)
}"""


@pytest.mark.parametrize(("tokens", "past"), [(1, 0), (6, 0), (1, 5)])
def test_inputs_fit_onnxruntimes_attentions(tmp_path, tokens, past):
    onnx.save(onnx.parser.parse_model(FUSED), tmp_path / "fused.onnx")
    model = load_model(tmp_path / "fused.onnx")
    sizes = at(model, n=3, t=tokens, p=past)
    other = generate_sample(model, at(model, n=2, t=4, p=0), seed=0)
    for sample in generate_sample(model, sizes, seed=0), resize_sample(model, other, sizes):
        assert run(model, vary_sample(model, sample, seed=1))[1].shape[2] == tokens + past
        assert set(sample["e"]) == {tokens + past - 1}
        assert set(sample["c"]) == {tokens}
        assert sample["b"].any(axis=1).all()
