"""Where the last bit matters: long sums, and activations rounded to integers."""

import numpy as np
import onnx_ir as ir
import pytest

from lowtide.runtime.kernels import evaluate
from tests.runtime.kernels.test_arithmetic import OPSET, floats, model_of, run_onnxruntime


def test_a_large_term_of_a_convolution_swamps_few_of_the_others():
    x, weights = np.ones((1, 1024, 32, 32), np.float32), np.ones((32, 1024, 1, 1), np.float32)
    x[:, 0] = largest_exact = 2**24
    model, _ = model_of("Conv", [x, weights], {})
    [y] = evaluate(ir.from_proto(model).graph[0], [x, weights], opset=OPSET)
    np.testing.assert_allclose(y.astype(np.float64), largest_exact + 1023, rtol=0, atol=64)


@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_dynamic_quantization_gives_the_very_bytes_of_onnxruntime(shift):
    x = shift + floats(np.random.default_rng(0), 500, 400)
    model, feeds = model_of("DynamicQuantizeLinear", [x], {}, 3)
    results = evaluate(ir.from_proto(model).graph[0], [x], opset=OPSET)
    for result, expected in zip(results, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
