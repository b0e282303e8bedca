"""Each wrong rewrite here agrees with its reference on the sample, and on others like it."""

from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest

from lowtide.graph.onnx.files import load_model
from lowtide.pipeline.onnx.verify import runners
from lowtide.pipeline.onnx.verify.runners import in_executor, in_onnxruntime
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.failures import Rejected, RunFailed
from lowtide.runtime.ort.loader import Loader
from tests.graph.textual import write

RNG = np.random.default_rng(0)
CONSTANTS = (
    "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, "
    "int64[1] last = {-1}, int64[1] forty = {40}, int64 mode = {77}, float limit = {50}"
)


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


def text(inputs, body):
    return f"g ({inputs}) => (float[] y) <{CONSTANTS}> {{ {body} }}"


def in_process(path):
    """Quicker than a child process."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)

    def answer(feeds):
        with suppress(Exception):
            return {"y": session.run(None, feeds)[0]}
        return RunFailed("refused")

    return lambda inputs: (answer(feeds) for feeds in inputs)


def branch(condition, then, otherwise="Identity(x)", name="y"):
    return (
        f"{name} = If({condition}) <then_branch = t () => (float[] {name}t) {{ {name}t = {then} }},"
        f" else_branch = e () => (float[] {name}e) {{ {name}e = {otherwise} }}>"
    )


ROWS = "n = Shape<end=1>(x) "
IMAGE = {"x": noise(1, 1, 64, 64)}
PAIR = {"x": noise(16, 4), "m": noise(16, 4)}
SQUARE = "h = Shape<start=2, end=3>(x) y = Slice(x, zero, h, three)"
FIXED = {"x": noise(4, 6)}

WRONG = {
    "an axis of 1": ("float[n,4] x", {"x": noise(16, 4)}, "y = Identity(x)", "y = Squeeze(x)"),
    "an odd length": (
        "float[n,4] x",
        {"x": noise(16, 4)},
        "y = Identity(x)",
        ROWS + "h = Div(n, two) e = Mul(h, two) f = Max(e, one) y = Slice(x, zero, f)",
    ),
    "a length above the sample's": (
        "float[n,4] x",
        {"x": noise(40, 4)},
        "y = Identity(x)",
        "y = Slice(x, zero, forty)",
    ),
    "a batch that is 1 in the sample": (
        "float[n,4] x",
        {"x": noise(1, 4)},
        "y = Identity(x)",
        "s = Shape(x) r = Slice(x, zero, one) y = Expand(r, s)",
    ),
    "unnamed height and width": ("float[1,1,?,?] x", IMAGE, "y = Identity(x)", SQUARE),
    "height and width of one name": ("float[1,1,s,s] x", IMAGE, "y = Identity(x)", SQUARE),
    "height and width with a stride": (
        "float[1,1,?,?] x",
        IMAGE,
        "d = SpaceToDepth<blocksize=16>(x) y = DepthToSpace<blocksize=16>(d)",
        SQUARE,
    ),
    "one row against several": (
        "float[n,4] x, float[n,4] m",
        PAIR,
        "y = Add(x, m)",
        ROWS + "r = Slice(m, zero, n) y = Add(x, r)",
    ),
    "a mask over the past and the prompt": (
        "float[p,4] past, float[s,4] x, float[t,4] m",
        {"past": noise(38, 4), "x": noise(2, 4), "m": noise(40, 4)},
        "c = Concat<axis=0>(past, x) y = Add(c, m)",
        "k = Slice(m, zero, forty) c = Concat<axis=0>(past, x) y = Add(c, k)",
    ),
    "another rank": ("float[] x", FIXED, "y = Softmax(x)", "y = Softmax<axis=1>(x)"),
    "a flag": (
        "float[4,6] x, bool on",
        FIXED | {"on": np.array(False)},
        branch("on", "Neg(x)"),
        branch("on", "Abs(x)"),
    ),
    "nested flags": (
        "float[4,6] x, bool a, bool b",
        FIXED | {"a": np.array(False), "b": np.array(False)},
        "c = And(a, b) " + branch("c", "Neg(x)"),
        "y = Identity(x)",
    ),
    "a mode": (
        "float[4,6] x, int64 k",
        FIXED | {"k": np.array(0)},
        "c = Equal(k, mode) " + branch("c", "Neg(x)"),
        "y = Identity(x)",
    ),
    "a branch on the data": (
        "float[4,6] x",
        FIXED,
        "top = ReduceMax<keepdims=0>(x) c = Greater(top, limit) " + branch("c", "Neg(x)"),
        "y = Identity(x)",
    ),
    "a branch on a length": (
        "float[n,6] x",
        FIXED,
        ROWS + "c = Equal(n, mode) " + branch("c", "Neg(x)"),
        "y = Identity(x)",
    ),
    "a Resize's sizes": (
        "float[4,6] x, int64[2] s",
        FIXED | {"s": np.array([8, 12])},
        "y = Resize(x, , , s)",
        "k = Constant<value_floats=[2.0, 2.0]>() y = Resize(x, , k)",
    ),
    "a Resize's scales": (
        "float[4,6] x, float[2] s",
        FIXED | {"s": np.float32([2, 2])},
        "y = Resize(x, , s)",
        "k = Slice(s, last, two) r = Concat<axis=0>(k, k) y = Resize(x, , r)",
    ),
    "a Pad's pads": (
        "float[4,6] x, int64[4] p",
        FIXED | {"p": np.array([0, 1, 0, 1])},
        "y = Pad(x, p)",
        "k = Constant<value_ints=[0, 1, 1, 1]>() q = Mul(p, k) y = Pad(x, q)",
    ),
    "a Slice's start": (
        "float[4,6] x, int64[1] s",
        FIXED | {"s": np.array([0])},
        "y = Slice(x, s, forty)",
        "y = Identity(x)",
    ),
    "a Reshape's shape": (
        "float[4,6] x, int64[2] s",
        FIXED | {"s": np.array([4, 6])},
        "y = Reshape(x, s)",
        "y = Identity(x)",
    ),
    "a default": ("float[4,6] x, float gain = {1}", FIXED, "y = Mul(x, gain)", "y = Identity(x)"),
    "a default weight": (
        "float[4,6] x, float[2,6] w = {1,1,1,1,1,1,1,1,1,1,1,1}",
        FIXED,
        "r = ReduceMean(w) y = Mul(x, r)",
        "y = Identity(x)",
    ),
    "a default's shape": (
        "float[4,6] x, float[?,6] w",
        FIXED,
        "y = Mul(x, w)",
        "r = Slice(w, zero, one) y = Mul(x, r)",
    ),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_rewrite_that_holds_only_for_the_sample_is_rejected(tmp_path, fault):
    inputs, sample, right, wrong = WRONG[fault]
    paths = [
        write(tmp_path, text(inputs, body), name=str(at)) for at, body in enumerate([right, wrong])
    ]
    if fault == "a default's shape":
        for path in paths:
            model = onnx.load(path)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 6), "f"), "w"))
            onnx.save(model, path)
    reference, rewrite = map(in_process, paths)
    verifier = Verifier.against(reference, load_model(paths[0]), sample)

    assert verifier.verify(reference) == 0
    assert Verifier(verifier.cases[:1], verifier.tolerance).verify(rewrite) < 1e-6
    with pytest.raises(Rejected):
        verifier.verify(rewrite)


def test_most_cases_are_small_and_an_axis_that_the_weights_fix_keeps_its_length(tmp_path):
    body = "k = Constant<value=float[5,1] {1,2,3,4,5}>() y = MatMul(x, k)"
    path = write(tmp_path, text("float[?,?,?] x", body))
    verifier = Verifier.against(in_process(path), load_model(path), {"x": noise(64, 512, 5)})
    shapes = [case.feeds["x"].shape for case in verifier.cases]

    assert {1, 67} <= {shape[0] for shape in shapes}
    assert {1, 521} <= {shape[1] for shape in shapes}
    assert sum(map(np.prod, shapes)) < 4 * 64 * 512 * 5


def test_a_rank_that_only_a_fused_kernel_takes_is_not_tried(tmp_path):
    path = write(tmp_path, text("float[] x", "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)"))
    verifier = Verifier.against(in_process(path), load_model(path), {"x": noise(2, 4, 6)})

    assert {case.feeds["x"].ndim for case in verifier.cases} == {3}


def test_a_rejection_names_the_input_and_the_output(tmp_path):
    inputs, sample, right, wrong = WRONG["a mode"]
    path = write(tmp_path, text(inputs, right))
    verifier = Verifier.against(in_process(path), load_model(path), sample)
    rewrite = load_model(write(tmp_path, text(inputs, wrong), name="wrong"))
    with pytest.raises(Rejected, match=r"k = 77: y by 2.0e\+00"):
        verifier.verify(in_executor(rewrite))


@pytest.mark.slow
def test_an_input_that_keeps_a_loop_from_ending_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(runners, "_LEAST_PATIENCE_SECONDS", 0.5)
    body = (
        "go = Constant<value=bool {1}>() y = Loop(, go, x) <body = b (int64 i, bool c, float[] v) "
        "=> (bool more, float[] w) { w = Neg(v) more = Identity(forever) }>"
    )
    model = load_model(write(tmp_path, text("float[4,6] x, bool forever", body)))
    reference = in_onnxruntime(Loader(tmp_path), model, impatient=True)
    verifier = Verifier.against(reference, model, FIXED | {"forever": np.array(False)})

    assert [case.feeds["forever"] for case in verifier.cases] == [False, False]


@pytest.mark.slow
def test_runs_that_the_reference_refused_leave_random_operators_in_step(tmp_path):
    body = "r = RandomNormalLike(x) y = Reshape(r, s)"
    path = write(tmp_path, text("float[4,6] x, int64[2] s", body))
    loader, model = Loader(tmp_path), load_model(path)
    verifier = Verifier.against(
        in_onnxruntime(loader, model), model, FIXED | {"s": np.array([4, 6])}
    )

    assert verifier.verify(in_onnxruntime(loader, path)) == 0


def test_a_detector_is_tried_on_what_it_responds_to(tmp_path):
    """It finds bright entries, which shuffling and blending dim. A blank answer hides an error."""

    def detector(name, scores):
        body = f"s = Sub(x, limit) t = {scores} y = Sigmoid(t)"
        return write(tmp_path, text("float[h,w] x", body), name=name)

    sample = {"x": np.where(noise(40, 40) > 1.5, np.float32(51), noise(40, 40))}
    path = detector("reference", "Identity(s)")
    verifier = Verifier.against(in_process(path), load_model(path), sample)
    assert all(case.expected["y"].max() > 2**-7 for case in verifier.cases)
    assert any(1 in case.feeds["x"].shape for case in verifier.cases)
    assert verifier.verify(in_process(path)) == 0
    with pytest.raises(Rejected):
        verifier.verify(in_process(detector("steeper", "Add(s, s)")))
