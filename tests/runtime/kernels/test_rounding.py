"""Where the last bit matters: long sums, and activations rounded to integers."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import lowtide
from lowtide.graph.onnx.operators import KERNEL_DOMAIN
from lowtide.runtime.kernels import evaluate
from tests.runtime.kernels.test_arithmetic import OPSET, floats, model_of, run_onnxruntime
from tests.single_nodes import cases_of, versions_of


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


@pytest.mark.parametrize("is_fused", [False, True])
def test_every_half_precision_value_is_rounded(tmp_path, is_fused):
    nodes = """a = Cast<to = 10>(x) b = Add(a, k) c = Sub(b, k) d = Mul(c, a) e = Div(d, k)
        y = Cast<to = 1>(e)"""
    main = f"y = {KERNEL_DOMAIN}.chain(x, k)" if is_fused else nodes
    onnx.save(
        onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["": 21, "{KERNEL_DOMAIN}": 1]>
            g (float[300] x, float16 k) => (float[300] y) {{ {main} }}
            <domain: "{KERNEL_DOMAIN}", opset_import: ["": 21]> chain (x, k) => (y) {{ {nodes} }}"""
        ),
        path := tmp_path / "half.onnx",
    )
    x, k = floats(np.random.default_rng(0), 300), np.array(300, np.float16)
    a = x.astype(np.float16)
    found = lowtide.run(path, inputs={"x": x, "k": k}).outputs["y"]
    np.testing.assert_array_equal(found, (a + k - k) * a / k)


@pytest.mark.slow
def test_a_kernel_given_half_precision_gives_half_precision():
    ops = {"AveragePool", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "MaxPool", "Resize"}
    for op in sorted(ops | {"Clip", "Concat", "Erf", "Gather", "Gelu", "Pad", "Relu", "Sigmoid"}):
        for case in cases_of(op, versions_of(op)[-1]):
            if case.expected[0].dtype == np.float32:
                count = 1 if op == "Resize" else len(case.inputs)
                inputs = [halved(x) if at < count else x for at, x in enumerate(case.inputs)]
                found = evaluate(case.node, inputs, opset=case.opset)[0]
                assert found.dtype == np.float16, case
                np.testing.assert_allclose(found, case.expected[0], rtol=1e-2, atol=2e-2)


def halved(x):
    return x.astype(np.float16) if x is not None and x.dtype == np.float32 else x
