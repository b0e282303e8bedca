import numpy as np
import onnx_ir as ir

from lowtide.passes.captures import bring_weights_near, shield_dequantized
from lowtide.runtime.ort.session import Session
from tests.onnx_models import session

_QUANTIZED_IN_A_BRANCH = """
<ir_version: 10, opset_import: ["": 19]>
g (float[1, 32] x, bool flag) => (float[1, ?] y)
    <int8[2, 32] w = {WEIGHTS}, float scale = {0.5}, int8 zero = {1}> {
    y = If(flag) <
        then_branch = a () => (float[1, ?] product) {
            real = DequantizeLinear(w, scale, zero)
            turned = Transpose(real)
            product = MatMul(x, turned)
        },
        else_branch = b () => (float[1, ?] same) { same = Identity(x) }
    >
}
""".replace("WEIGHTS", ", ".join(["3"] * 32 + ["-1"] * 32))


def test_a_body_that_transposes_a_quantized_weight_can_be_loaded():
    model = ir.from_onnx_text(_QUANTIZED_IN_A_BRANCH)
    bring_weights_near(model)
    feeds = {"x": np.ones((1, 32), np.float32), "flag": np.array(True)}
    np.testing.assert_allclose(session(ir.to_proto(model)).run(None, feeds)[0], [[32, -32]], 1e-5)


_CAPTURED = """
<ir_version: 10, opset_import: ["": 18]>
g (int8[2, 3] x, float[2] starts) => (float[2, 3, 2] y) <float scale = {0.5}, int8 zero = {0}> {
    real = DequantizeLinear(x, scale, zero)
    turned = Transpose(real)
    y = Scan(starts) <num_scan_inputs = 1, body = b (float start) => (float[3, 2] row) {
        row = Add(turned, start)
    }>
}
"""


def test_a_body_can_capture_a_dequantized_value_that_was_transposed(tmp_path):
    """In a child process, because onnxruntime would otherwise abort."""
    model = ir.from_onnx_text(_CAPTURED)
    shield_dequantized(model)
    ir.save(model, path := tmp_path / "model.onnx")
    feeds = {"x": np.int8([[2, 4, 6], [8, 10, 12]]), "starts": np.float32([0, 10])}
    with Session(path, feeds, threads=1, timeout_seconds=60) as session:
        assert session.run()[0][1].tolist() == [[11, 14], [12, 15], [13, 16]]
