import numpy as np

from lowtide.runtime.ort.loader import seeded
from tests.graph.textual import parse, run

NOISY = """g (float[64] x, bool c)
    => (float[64] a, float[64] b, float[64] d, float[64] e, float[64] f)
    <float half = {0.5}> {
    a = RandomNormalLike(x)
    b = RandomNormalLike(x)
    d = If(c) <
        then_branch = t () => (float[64] u) { u = RandomUniformLike(x) },
        else_branch = o () => (float[64] v) { v = Neg(x) }>
    e = local.Noise(x)
    f = Dropout(x, half, c)
}
<domain: "local", opset_import: ["": 21]>
Noise (p) => (q) { q = RandomUniformLike(p) }
"""
FEEDS = {"x": np.ones(64, np.float32), "c": np.array(True)}


def test_a_seed_decides_every_draw(tmp_path):
    model = parse(tmp_path, NOISY)
    first, again, other = (np.array(run(seeded(model, seed), FEEDS)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any(axis=1).all()
    assert (first[0] != first[1]).all()
    assert all("seed" not in node.attributes for node in model.ir.graph)


def test_a_model_that_needs_no_seed_is_returned_itself(tmp_path):
    text = "g (float[1] x) => (float[1] y) { d = Dropout(x) y = RandomNormalLike<seed=3.0>(d) }"
    model = parse(tmp_path, text)
    assert seeded(model, 0) is model
