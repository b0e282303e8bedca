"""Models with operators that have no kernel, and with sequences, as `lowtide run` runs them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import lowtide
from lowtide.contract.errors import BadInput
from lowtide.eager import Session
from lowtide.runtime.kernels import evaluate
from tests.graph.textual import write
from tests.onnx_models import session

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
ROI_ALIGN = """i = Reshape(x, s) y = RoiAlign<output_height = 2, output_width = 3>(i, boxes, at)"""
WEIGHTS = """<int64[4] s = {1, 1, 4, 6}, float[1, 4] boxes = {0.5, 0, 4, 3}, int64[1] at = {0},
    int64 one = {1}, int64 back = {-1}, int64 three = {3}, int64[2] parts = {1, 3}>"""


def written(folder, nodes, opset, result="float[]"):
    text = f"g (float[2, 3, 4] x) => ({result} y) {WEIGHTS} {{ {nodes} }}"
    return write(folder, text, opset=opset, name=f"at{opset}")


def answer(path):
    return lowtide.run(path, inputs={"x": X}, check=True).outputs["y"]


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        (ROI_ALIGN, 10),
        (ROI_ALIGN, 16),
        ("t = Cast<to = 8>(x) y = Cast<to = 1>(t)", 13),
        ("t = Cast<to = 17>(x) y = Cast<to = 1>(t)", 21),
        ("t = Cast<to = 22>(x) y = Cast<to = 1>(t)", 21),
        (
            """k = Constant<value_float = 0.25>() q = QuantizeLinear<output_dtype = 22>(x, k)
            y = DequantizeLinear(q, k)""",
            21,
        ),
        ("y = ai.onnx.ml.Binarizer(x)", 13),
        (
            """first = ReduceSum<axes = [1], keepdims = 0>(x)
            last, y = Scan<num_scan_inputs = 1, body = b (float[] p, float[] q)
            => (float[] r, float[] z) { r = Add(p, q) z = Mul(r, q) }>("", first, x)""",
            8,
        ),
        (
            """a = SplitToSequence<axis = 2>(x, parts) b = SequenceInsert(a, x, back)
            c = SequenceErase(b, one) d = SequenceMap<body = f (float[] p) => (float[] q)
            { m = ReduceMax(x) q = Mul(p, m) }>(c) y = ConcatFromSequence<axis = -1>(d)""",
            17,
        ),
        ("a = SplitToSequence<axis = -1>(x, three) y = SequenceAt(a, back)", 11),
        (
            """a = SplitToSequence<axis = 1, keepdims = 0>(x) b = SequenceErase(a)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(b)""",
            11,
        ),
    ],
)
def test_the_answer_is_onnxruntimes(tmp_path, nodes, opset):
    path = written(tmp_path, nodes, opset)
    [expected] = session(path, optimized=False).run(None, {"x": X})
    np.testing.assert_allclose(answer(path), expected, rtol=1e-6, strict=True)


def test_a_version_that_only_admits_more_types_runs_as_the_one_before(tmp_path):
    [expected] = session(written(tmp_path, ROI_ALIGN, 16)).run(None, {"x": X})
    np.testing.assert_array_equal(answer(written(tmp_path, ROI_ALIGN, 22)), expected)


def test_an_operator_that_onnxruntime_lacks_runs_by_its_definition(tmp_path):
    path = written(tmp_path, "y = SwiGLU<alpha = 2.0>(x, x)", 28)
    np.testing.assert_allclose(answer(path), X * X / (1 + np.exp(-2 * X)), rtol=1e-5)


def test_a_recurrent_operator_takes_the_batch_first():
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal((2, 20, size), np.float32) for size in (4, 5)]
    state = rng.standard_normal((2, 2, 5), np.float32)

    def outputs(x, state, layout):
        inputs = [x, *weights, None, None, state]
        values = [None if each is None else ir.Value(name="v") for each in inputs]
        attributes = {"hidden_size": 5, "direction": "bidirectional", "layout": layout}
        return evaluate(ir.node("LSTM", values, attributes, num_outputs=2), inputs, opset=14)

    every, last = outputs(X.swapaxes(0, 1), state.swapaxes(0, 1), 0)
    found = outputs(X, state, 1)
    np.testing.assert_array_equal(found[0], every.transpose(2, 0, 1, 3))
    np.testing.assert_array_equal(found[1], last.swapaxes(0, 1))


def test_what_nothing_can_be_trusted_with_is_refused_by_name(tmp_path):
    nodes = "d = Cast<to = 11>(x) y = RNN<hidden_size = 3>(d, d, d)"
    path = written(tmp_path, nodes, 14, "double[]")
    with pytest.raises(BadInput, match=r"a kernel for RNN .*float64"):
        answer(path)


def test_threads_take_turns_in_the_shared_process():
    def determinant(size):
        node = ir.node("Det", [ir.Value(name="x")])
        return evaluate(node, [2 * np.eye(size, dtype=np.float32)], opset=11)[0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(determinant, range(1, 9))) == [2**size for size in range(1, 9)]


def test_an_eager_session_falls_back_too():
    x = np.arange(24, dtype=np.uint8).reshape(1, 1, 4, 6) * 7
    scales = np.float32([1, 1, 1.5, 0.75])
    eager = Session(opset=13)
    resized = eager.op("Resize", x, None, scales, mode="linear")
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]> g (uint8[] x, float[4] s) => (uint8[] y) {
        y = Resize<mode = "linear">(x, , s) }"""
    )
    [expected] = session(model).run(None, {"x": x, "s": scales})
    np.testing.assert_array_equal(resized.numpy(), expected)
