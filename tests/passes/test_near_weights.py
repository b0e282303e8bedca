import numpy as np
import onnx_ir as ir

from lowtide.passes.near_weights import bring_weights_near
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
