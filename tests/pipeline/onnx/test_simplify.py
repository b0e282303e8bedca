import numpy as np
import onnx
import pytest

import lowtide
from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import load_model
from lowtide.passes.simplify import no_ops
from tests.graph.textual import write
from tests.onnx_models import Sketch, assert_same_answers, saved, session

pytestmark = pytest.mark.slow

QUICK = {"max_overhead": "900%", "time_limit": 1, "cache": False}
FEEDS = {"x": np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)}
SWITCHED = (
    "g (float[2,3] x, bool on, int64[n] s) => (float[a,b] y) { r = Reshape(x, s) y = If(on) <"
    "then_branch = t () => (float[a,b] p) { p = local.Twice(r) }, "
    "else_branch = e () => (float[a,b] q) { q = Exp(r) }> } "
    '<domain: "local", opset_import: ["": 21]> Twice (i) => (o) { o = Concat<axis=0>(i, i) }'
)


def operators(folder):
    return [node.op_type for node in load_model(folder / "model.onnx").ir.graph.all_nodes()]


def reason(result):
    return next(each.reason for each in result.strategy.disabled if each.name == "simplify")


@pytest.fixture
def wasteful(tmp_path):
    s = Sketch()
    x, ones = s.input("x", 2, 3), np.ones((3, 3), np.float32)
    y = s.Identity(s.Add(s.Softmax(x), s.Softmax(x)))
    return saved(s.model(s.MatMul(s.MatMul(y, ones), ones)), tmp_path)


@pytest.mark.parametrize("target", ["onnxruntime", "arena"])
def test_a_model_that_is_only_simpler_is_verified_and_delivered(wasteful, tmp_path, target):
    result = lowtide.optimize(wasteful, out := tmp_path / "out", target=target, **QUICK)
    assert "simplify" in result.strategy.applied
    assert "beside the reference" in result.verification.method
    assert operators(out) == ["Softmax", "Add", "MatMul", "MatMul"]
    assert result.weight_bytes == 3 * 3 * 4
    assert_same_answers(wasteful, out / "model.onnx", FEEDS)
    (ran,) = lowtide.run(out, FEEDS).outputs.values()
    np.testing.assert_allclose(ran, session(wasteful).run(None, FEEDS)[0], rtol=1e-5)


def test_a_wrong_simplification_is_dropped(wasteful, tmp_path, monkeypatch):
    monkeypatch.setitem(no_ops._RULES, "Add", lambda node, _: node.inputs[0])
    result = lowtide.optimize(wasteful, out := tmp_path / "out", **QUICK)
    assert "failed verification" in reason(result)
    assert_same_answers(wasteful, out / "model.onnx", FEEDS)


def test_a_value_made_twice_to_lower_the_peak_stays_so(tmp_path):
    s = Sketch()
    x = s.input("x", 1, 64)
    first = s.ReduceSum(s.Tile(x, [64, 1]))
    between = s.ReduceSum(s.Tile(s.Add(x, first), [128, 1]))
    path = saved(s.model(s.Fancy(s.Tile(x, [64, 1]), between, domain="a"), domains=["a"]), tmp_path)
    lowtide.optimize(path, out := tmp_path / "out", disable=["chunk"], **QUICK)
    assert operators(out).count("Tile") == 3


def test_a_model_that_cannot_run_is_simplified_and_says_that_it_is_unverified(tmp_path):
    s = Sketch()
    x = s.Identity(s.input("x", 8, 8))
    y = s.Add(s.Fancy(x, domain="acme"), s.Fancy(x, domain="acme"))
    result = lowtide.optimize(saved(s.model(y, domains=["acme"]), tmp_path), tmp_path / "out")
    assert operators(tmp_path / "out") == ["Fancy", "Fancy", "Add"]
    assert result.verification.status == "skipped"
    assert "Fancy" in result.verification.reason


def test_constant_inputs_leave_the_interface_and_their_if_folds(tmp_path):
    path, out, feeds = write(tmp_path, SWITCHED), tmp_path / "out", FEEDS | {"s": np.array([3, 2])}
    result = lowtide.optimize(path, out, inputs=feeds, constants={"on": True, "s": None}, **QUICK)
    assert {"specialise", "inline", "simplify"} <= {stage.name for stage in result.stages}
    assert [value.name for value in onnx.load(out / "model.onnx").graph.input] == ["x"]
    assert operators(out) == ["Constant", "Reshape", "Concat"]
    expected = session(path).run(None, feeds | {"on": np.array(True)})
    np.testing.assert_array_equal(session(out / "model.onnx").run(None, FEEDS), expected)


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ({"onn": True}, "Did you mean on"),
        ({"on": None}, "from the sample"),
        ({"on": 2}, "bool, can't hold"),
        ({"s": [1.5]}, "int64, can't hold"),
        ({"s": [10**30]}, "int64, can't hold"),
        ({"s": [[1, 6]]}, r"the shape \[1, 2\]"),
        ({"s": [[1], [2, 3]]}, "differ in length"),
        ({"s": "six"}, "finite number"),
    ],
)
def test_a_constant_that_does_not_fit_is_refused(tmp_path, constants, cause):
    with pytest.raises(BadInput, match=cause):
        lowtide.optimize(write(tmp_path, SWITCHED), tmp_path / "out", constants=constants)


@pytest.mark.slow
def test_shapes_stay_dynamic_if_freezing_them_changes_the_answers(tmp_path, monkeypatch):
    """As it does in a quantized model, where onnxruntime then fuses and rounds otherwise."""

    def model(operator, rows):
        s = Sketch()
        return s.model(getattr(s, operator)(s.input("x", rows, 8)))

    frozen = load_model(saved(model("Relu", 4), tmp_path, "frozen.onnx"))
    monkeypatch.setattr("lowtide.pipeline.onnx.reference.freeze", lambda *_: frozen)
    path, out = saved(model("Abs", "rows"), tmp_path), tmp_path / "out"
    result = lowtide.optimize(path, out, dims={"rows": 4}, freeze_shapes=True, target="arena")
    assert any("stay dynamic" in warning for warning in result.warnings)
    assert_same_answers(path, out / "model.onnx", {"x": np.float32([[-1] * 8] * 3)})
