import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model, save_model, weight_bytes
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.simplify import simplify, without_duplicate_weights
from tests.graph.textual import write
from tests.onnx_models import Sketch, assert_same_answers, saved, session

X = "float[2,3] x"
NORMAL = np.random.default_rng(0).normal


def simplified(path, feeds):
    """As a file, with the same interface and the same answers."""
    model = load_model(path)
    sizes = {n: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for n, a in feeds.items()}
    sample = {value.name: info for value, info in infer_shapes(model.ir, sizes).items()}
    result = simplify(model, sample, merge_large=True)[0]
    out = save_model(without_duplicate_weights(result)[0], path.parent / "out")
    before, after = onnx.load(path), onnx.load(out)
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    return out


def operators(path):
    return [node.op_type for node in load_model(path).ir.graph.all_nodes()]


CASES = {
    "shape arithmetic": (
        f"g ({X}) => (float[6] y) {{ s = Shape(x) n = ReduceProd(s) y = Reshape(x, n) }}",
        "Reshape",
    ),
    "dynamic shapes": (
        "g (float[n,3] x) => (float[m] y) { s = Shape(x) n = ReduceProd(s) y = Reshape(x, n) }",
        "Shape ReduceProd Reshape",
    ),
    "a dynamic shape that stays": (
        "g (float[n,3] x) => (float[n,3] y) { s = Shape(x) r = Reshape(x, s) y = Neg(r) }",
        "Neg",
    ),
    "no-ops": (
        f"g ({X}) => (float[2,3] y) <float one = {{1}}, int64[2] s = {{2, -1}}> {{ a = Relu(x) "
        "b = Dropout(a) c = Cast<to=1>(b) d = Mul(one, c) e = Transpose<perm=[1,0]>(d) "
        "f = Transpose<perm=[1,0]>(e) h = Reshape(f, s) y = Identity(h) }",
        "Relu",
    ),
    "a one that broadcasts": (
        f"g ({X}) => (float[1,2,3] y) <float[1,1,1] one = {{1}}> {{ a = Mul(x, one) y = Neg(a) }}",
        "Mul Neg",
    ),
    "a reversing slice": (
        f"g ({X}) => (float[2,3] y) <int64[1] s = {{-1}}, int64[1] e = {{-9}}> "
        "{ a = Slice(x, s, e, s, s) y = Neg(a) }",
        "Slice Neg",
    ),
    "repeats": (
        f"g ({X}) => (float[2,3] y) <float p = {{2}}, float q = {{2}}> {{ a = Mul(x, p) "
        "b = Mul(x, q) c = Elu<alpha=1.0>(a) d = Elu<alpha=2.0>(b) dead = Exp(d) y = Add(c, d) }",
        "Mul Elu Elu Add",
    ),
    "outputs that are alike": (
        f"g ({X}) => (float[2,3] y, float[2,3] z, float[2,3] same, int64[2] s) "
        "{ y = Exp(x) z = Exp(x) same = Identity(x) s = Shape(y) }",
        "Exp Identity Identity Constant",
    ),
    "a constant that would grow": (
        f"g ({X}) => (float[50,2,3] y) <int64[3] s = {{50, 2, 3}}> "
        "{ c = ConstantOfShape(s) y = Add(x, c) }",
        "ConstantOfShape Add",
    ),
    "an overridable weight": (
        f"g ({X}, float w, float unused) => (float[2,3] y) <float w = {{1}}, float unused = {{1}}> "
        "{ a = Neg(w) b = Mul(x, w) y = Add(a, b) }",
        "Neg Mul Add",
    ),
    "a quantized weight": (
        f"g ({X}) => (float[2,3] y) <int8[3] q = {{1, 2, 3}}, float s = {{0.5}}> "
        "{ w = DequantizeLinear(q, s) v = Cast<to=1>(q) u = Mul(v, s) y = Sum(x, w, u) }",
        "DequantizeLinear Cast Mul Sum",
    ),
    "nested constant Ifs": (
        f"g ({X}) => (float[2,3] y) <bool yes = {{1}}> {{ no = Not(yes) y = If(no) <"
        "then_branch = t () => (float[2,3] a) { a = Exp(x) }, "
        "else_branch = e () => (float[2,3] b) <float k = {3}> { m = Neg(k) b = If(yes) <"
        "then_branch = u () => (float[2,3] c) { c = Mul(x, m) }, "
        "else_branch = v () => (float[2,3] d) { d = Sin(x) }> }> }",
        "Mul",
    ),
    "a loop's body": (
        f"g ({X}) => (float[2,3] y) <int64 n = {{4}}, float k = {{3}}> {{ y = Loop(n, , x) <"
        "body = b (int64 i, bool c, float[2,3] h) => (bool d, float[2,3] r) { d = Identity(c) "
        "f = Cast<to=1>(i) m = Neg(k) p = Sin(h) q = Sin(h) z = Cos(h) r = Sum(p, q, f, m) }> }",
        "Loop Identity Cast Sin Sum",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_left_of(case, tmp_path):
    text, left = CASES[case]
    feeds = {"x": NORMAL(size=(2, 3)).astype(np.float32)}
    out = simplified(path := write(tmp_path, text), feeds)
    assert operators(out) == left.split()
    assert_same_answers(path, out, feeds)


def test_random_operators_are_neither_folded_nor_merged_nor_dropped(tmp_path):
    text = (
        f"g ({X}) => (float[2,3] y) <float p = {{0.5}}, bool on = {{1}}> {{ a = Bernoulli(p) "
        "b = Bernoulli(p) c = Dropout(x, p, on) d = Dropout(x, p, on) dead = RandomNormalLike(x) "
        "e = local.Noise(x) f = local.Noise(x) y = Sum(a, b, c, d, e, f) } "
        '<domain: "local", opset_import: ["": 21]> Noise (i) => (o) { o = RandomUniformLike(i) }'
    )
    path = write(tmp_path, text)
    assert operators(simplified(path, {"x": np.ones((2, 3), np.float32)})) == operators(path)


def test_large_weights_fold_unless_they_are_shared_or_narrow(tmp_path):
    s = Sketch()
    tied, half = s.weight(80, 80), s.constant(NORMAL(size=(80, 80)).astype(np.float16))
    weights = [s.Mul(s.Transpose(s.weight(80, 80)), 2.0), tied, s.Transpose(tied)]
    y = s.input("x", 2, 80)
    for weight in [*weights, s.Cast(half, to=1)]:
        y = s.MatMul(y, weight)
    feeds = {"x": NORMAL(size=(2, 80)).astype(np.float32)}
    out = simplified(path := saved(s.model(y), tmp_path), feeds)
    assert operators(out) == ["Transpose", "Cast", *["MatMul"] * 4]
    assert weight_bytes(load_model(out)) < weight_bytes(load_model(path))
    assert_same_answers(path, out, feeds)


def layers(folder, biases):
    s = Sketch()
    y = s.input("x", 2, 600)
    for bias in biases:
        y = s.Add(s.Tanh(y), s.Unsqueeze(bias.astype(np.float32), [0]))
    return saved(s.model(y), folder)


def test_weights_are_merged_only_last_and_only_if_every_bit_is_equal(tmp_path):
    zeros, nearly = np.zeros(600), np.append(np.zeros(599), 1)
    graphs = []
    for biases in (NORMAL(size=(3, 600)), [zeros, nearly, zeros]):
        graph = simplify(load_model(layers(tmp_path, biases)), {}, merge_large=True)[0].ir.graph
        graphs.append([(node.op_type, [value.name for value in node.inputs]) for node in graph])
    assert graphs[0] == graphs[1]
    feeds = {"x": np.ones((2, 600), np.float32)}
    out = simplified(tmp_path / "model.onnx", feeds)
    assert weight_bytes(load_model(out)) == 2 * 600 * 4
    np.testing.assert_array_equal(
        session(out).run(None, feeds), session(tmp_path / "model.onnx").run(None, feeds)
    )
