"""Faults that come after the search, or that it can't see, must not reach the output folder."""

import numpy as np
import onnx
import pytest

import lowtide
from lowtide.graph.onnx import conversion
from lowtide.graph.onnx.files import InvalidModel, clone_model, load_model
from lowtide.passes import fuse
from lowtide.passes.simplify import no_ops
from lowtide.pipeline.onnx import capacity, delivery
from lowtide.runtime.kernels import native_kernels
from tests.graph.textual import write
from tests.onnx_models import Sketch, assert_same_answers, saved

pytestmark = pytest.mark.slow

QUICK = {"max_overhead": "900%", "time_limit": 1, "iterations": 20, "cores": 1, "cache": False}
ONLY_SIMPLIFY = {**QUICK, "disable": "chunk,release,order,recompute"}
X = {"x": np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)}


def operators(folder):
    return [node.op_type for node in load_model(folder / "model.onnx").ir.graph.all_nodes()]


def with_operator_replaced(model, old, new):
    model = clone_model(model)
    for function in (model.ir.graph, *model.ir.functions.values()):
        for node in function:
            node.op_type = new if node.op_type == old else node.op_type
    return model


def diamond(s, rows=4):
    a = s.Tanh(s.Add(s.input("x", rows, 8), s.weight(8)))
    return s.Mul(a, s.Softmax(a))


@pytest.mark.parametrize("random", [False, True])
def test_a_wrong_merge_of_weights_is_not_delivered(tmp_path, monkeypatch, random):
    def merged(model):
        return with_operator_replaced(model, "Tanh", "Sigmoid"), {"w1": "w0"}

    monkeypatch.setattr("lowtide.passes.simplify.without_duplicate_weights", merged)
    s = Sketch()
    y = diamond(s)
    path = saved(s.model(s.Add(y, s.RandomNormalLike(y)) if random else y), tmp_path)
    result = lowtide.optimize(path, out := tmp_path / "out", **ONLY_SIMPLIFY)

    assert "Tanh" in operators(out)
    assert "simplify" not in result.strategy.applied
    assert result.verification.status == "passed"
    assert any("outputs differ" in warning for warning in result.warnings)


def test_nothing_is_delivered_if_even_the_reference_is_written_wrongly(tmp_path, monkeypatch):
    def save(model, folder, save=delivery.save_with_packing):
        return save(with_operator_replaced(model, "Tanh", "Sigmoid"), folder)

    monkeypatch.setattr(delivery, "save_with_packing", save)
    s = Sketch()
    with pytest.raises(InvalidModel, match="as it was written"):
        lowtide.optimize(saved(s.model(diamond(s)), tmp_path), tmp_path / "out", **ONLY_SIMPLIFY)
    assert not (tmp_path / "out" / "model.onnx").exists()


@pytest.mark.parametrize(
    ("rows", "options"),
    [(2**33, {}), ("n", {"dims": {"n": 2**33}, "freeze_shapes": True})],
    ids=["fixed", "frozen"],
)
@pytest.mark.parametrize("wrong", [False, True])
def test_kernels_are_verified_in_a_model_too_large_to_run(
    tmp_path, monkeypatch, rows, options, wrong
):
    def write_model(*arguments, write=fuse.write_model):
        return with_operator_replaced(write(*arguments), "Tanh", "Sigmoid" if wrong else "Tanh")

    monkeypatch.setattr(capacity, "_MOST_CHECKED_BYTES", 1 << 16)
    monkeypatch.setattr(fuse, "write_model", write_model)
    s, out = Sketch(), tmp_path / "out"
    options |= {"target": "arena", "disable": "chunk,recompute,in_place"}
    result = lowtide.optimize(saved(s.model(diamond(s, rows)), tmp_path), out, **QUICK, **options)

    assert ("fuse" in result.strategy.applied) is not wrong
    assert any("outputs differ" in warning for warning in result.warnings) is wrong
    assert b"Sigmoid" not in (out / "model.onnx").read_bytes()


@pytest.mark.parametrize("wrong", [False, True])
def test_a_simplification_is_verified_beside_a_custom_operator(tmp_path, monkeypatch, wrong):
    if wrong:
        monkeypatch.setitem(no_ops._RULES, "Neg", lambda node, _: node.inputs[0])
    s, out = Sketch(), tmp_path / "out"
    y = s.Fancy(s.Neg(s.Reshape(diamond(s), [4, 8])), domain="acme")
    result = lowtide.optimize(saved(s.model(y, domains=["acme"]), tmp_path), out, **ONLY_SIMPLIFY)

    assert "Neg" in operators(out)
    assert ("Reshape" in operators(out)) is wrong
    assert result.verification.status == ("skipped" if wrong else "passed")


def test_regions_that_read_unsized_values_are_verified_as_one(tmp_path):
    s = Sketch()
    y = s.Cast(s.NonZero(s.Relu(x := s.input("x", 4, 8))), to=1)
    for operator in (s.Tanh, s.Exp, s.Sqrt):
        y = operator(s.Mul(y, 1.0))
    path = saved(s.model(y, s.Fancy(x, domain="acme"), domains=["acme"]), tmp_path)
    result = lowtide.optimize(path, tmp_path / "out", **ONLY_SIMPLIFY)

    assert "1 rewritten region" in result.verification.method


SHRINKING = """g (float[1,2,8,10] x) => (float loss) <float[2,2,1,1] w = {1, 2, -1, 3}> {
    h = Conv(x, w)  k = Constant<value=float[4] {1, 1, 0.6, 0.75}>()  r = Resize(h, k)
    loss = ReduceSumSquare<keepdims=0>(r) }"""


def test_a_forward_pass_is_held_to_the_model_as_it_was_sent(tmp_path, monkeypatch):
    path, out = write(tmp_path, SHRINKING, opset=10), tmp_path / "out"
    options = {**ONLY_SIMPLIFY, "gradient": "loss", "learning_rate": 0.1}
    result = lowtide.optimize(path, out, **options)
    assert "as it was sent gives in onnxruntime" in result.verification.method

    monkeypatch.delitem(conversion._CHANGES, "Resize")
    with pytest.raises(lowtide.BadInput, match="answers of the model that was sent"):
        lowtide.optimize(path, out, **options)


def test_a_conversion_is_verified_in_a_model_that_cannot_be_run(tmp_path, monkeypatch):
    text = """g (float[1,2,64,64] x) => (float[] y) {
        k = Constant<value=float[4] {1, 1, 0.6, 0.7}>()  r = Resize(x, k)
        t = Constant<value=int64[4] {1, 1, 1, 256}>()  wide = Tile(r, t)  e = Exp(wide)
        s = ReduceSum<axes=[3]>(e)  y = local.Fancy(s) }"""
    path = write(tmp_path, text, opset=10)
    right = lowtide.optimize(path, tmp_path / "right", **QUICK)
    assert ("chunk" in right.strategy.applied, right.verification.status) == (True, "passed")

    monkeypatch.delitem(conversion._CHANGES, "Resize")
    wrong = lowtide.optimize(path, tmp_path / "wrong", **QUICK)
    assert "chunk" not in wrong.strategy.applied
    assert onnx.load(tmp_path / "wrong" / "model.onnx").opset_import[0].version == 10


@pytest.mark.parametrize("quantized", [False, True])
def test_only_a_quantized_or_random_model_may_differ_in_the_executor(
    tmp_path, monkeypatch, quantized
):
    monkeypatch.setitem(native_kernels(), "Softmax", lambda call: -call.operand(0))
    s, out = Sketch(), tmp_path / "out"
    y = diamond(s)
    path = saved(
        s.model(s.DequantizeLinear(s.QuantizeLinear(y, 0.001), 0.001) if quantized else y), tmp_path
    )
    result = lowtide.optimize(path, out, target="arena", disable="chunk,fuse,recompute", **QUICK)

    assert result.verification.status == ("passed" if quantized else "skipped")
    assert ("a run with no arena" in result.verification.method) is quantized
    assert any("disagrees" in warning for warning in result.warnings) is not quantized
    assert_same_answers(path, out / "model.onnx", X)
