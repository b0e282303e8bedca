"""Kernels work in the scratch space that is allocated with the arena, and not on the heap."""

import tracemalloc

import numpy as np
import pytest

from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import KERNEL_DOMAIN
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.runtime.executor import Executor, planned
from lowtide.runtime.kernels import native_kernels
from tests.graph.textual import env_of, parse, run

IMAGE = "float[1, 16, 96, 96] x"
HEADS = "float[1, 2, 512, 32] x"
CHANNELS = f"{IMAGE}, float[16] c"
ACTIVATIONS = "Elu Gelu HardSwish LeakyRelu Mish Selu Shrink Sigmoid Softsign ThresholdedRelu"
CASES = [
    (f"{IMAGE}, float[4, 16, 3, 3] w, float[4] b", "Conv<pads = [1, 1, 1, 1]>(x, w, b)"),
    (f"{IMAGE}, float[16, 1, 3, 3] w", "Conv<group = 16, strides = [2, 2]>(x, w)"),
    ("float[1, 512, 60, 60] x, float[1, 512, 3, 3] w", "Conv(x, w)"),
    ("float[1, 4, 24, 24, 24] x, float[4, 4, 2, 2, 2] w", "Conv(x, w)"),
    (f"{IMAGE}, float[16, 4, 3, 3] w", "ConvTranspose<strides = [2, 2]>(x, w)"),
    (HEADS, "Attention<is_causal = 1>(x, x, x)"),
    (f"{HEADS}, bool[512, 512] m", "Attention<softcap = 3.0>(x, x, x, m)"),
    (IMAGE, "Softmax(x)"),
    (IMAGE, "Softmax<axis = 1>(x)"),
    (IMAGE, "LogSoftmax<axis = 1>(x)"),
    (f"{IMAGE}, float[96] s", "LayerNormalization(x, s)"),
    ("double[1024, 96] x, double[96] s", "LayerNormalization(x, s, s)"),
    ("float16[1024, 96] x, float16[96] s", "LayerNormalization(x, s, s)"),
    (CHANNELS, "InstanceNormalization(x, c, c)"),
    (CHANNELS, "BatchNormalization(x, c, c, c, c)"),
    (IMAGE, "LpNormalization<axis = 1>(x)"),
    (IMAGE, "LRN<size = 3>(x)"),
    (IMAGE, "MaxPool<kernel_shape = [2, 2]>(x)"),
    (IMAGE, "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)"),
    (IMAGE, "LpPool<kernel_shape = [2, 2]>(x)"),
    (IMAGE, "GlobalAveragePool(x)"),
    (IMAGE, "ReduceL2(x)"),
    (f"{IMAGE}, bool[96] m", "Where(m, x, x)"),
    *((IMAGE, f"{op}(x)") for op in ACTIVATIONS.split()),
]
FUNCTION = '<domain: "local", opset_import: ["": 23]> F (p) => (q) {{ {} }}'
NEXT_TO_NOTHING_BYTES = 48 << 10
"""One float32 tile on the heap would take 128 KiB."""


def model_of(folder, inputs, call, functions=""):
    kind = inputs.partition("[")[0]
    return parse(folder, f"g ({inputs}) => ({kind}[?] y) {{ y = {call} }} {functions}", opset=23)


def prepared(model, **options):
    env, rng = env_of(model), np.random.default_rng(0)
    model.ir.graph.outputs[0].shape = None
    feeds = {
        value.name: rng.integers(0, 4, value.shape.numpy()).astype(value.dtype.numpy())
        for value in model.ir.graph.inputs
    }
    return Executor(model, planned(model, env), env, **options), feeds


def heap_bytes(executor, feeds):
    """The most that a run holds, with the buffers inside numpy's own loops made small."""
    executor.run(feeds)
    with np.errstate():
        np.setbufsize(256)
        tracemalloc.start()
        try:
            executor.run(feeds)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "call"), CASES)
def test_a_kernel_takes_next_to_nothing_from_the_heap(tmp_path, inputs, call):
    executor, feeds = prepared(model_of(tmp_path, inputs, call))
    assert heap_bytes(executor, feeds) < NEXT_TO_NOTHING_BYTES
    assert not executor.outside


@pytest.mark.parametrize("middle", ["Erf", "Sigmoid"], ids=["compiled", "on numpy"])
def test_a_fused_chain_keeps_its_values_in_the_scratch_space(tmp_path, middle):
    body = f"a = Mul(p, p) b = {middle}(a) c = Sub(b, a) q = Mul(c, p)"
    model = model_of(tmp_path, IMAGE, "local.F(x)", FUNCTION.format(body))
    function = model.ir.functions.pop(model.ir.graph[0].op_identifier())
    function.domain = model.ir.graph[0].domain = KERNEL_DOMAIN
    model.ir.functions[function.identifier()] = function
    model.ir.opset_imports[KERNEL_DOMAIN] = 1
    executor, feeds = prepared(model)
    assert heap_bytes(executor, feeds) < NEXT_TO_NOTHING_BYTES
    assert 0 < executor.scratch_peak_bytes < executor.scratch_bytes


def test_a_function_runs_in_the_buffer_that_its_step_has(tmp_path):
    body = "a = Softmax<axis = 1>(p) b = Transpose<perm = [0, 1, 3, 2]>(a) q = Add(a, b)"
    model = model_of(tmp_path, IMAGE, "local.F(x)", FUNCTION.format(body))
    executor, feeds = prepared(model, check=True)
    assert heap_bytes(executor, feeds) < NEXT_TO_NOTHING_BYTES
    assert not executor.outside
    model.ir.graph.outputs[0].shape = model.ir.graph.inputs[0].shape
    np.testing.assert_allclose(executor.run(feeds)["y"], run(model, feeds)[0], rtol=1e-5)


def test_a_function_follows_sizes_other_than_those_planned(tmp_path):
    model = parse(
        tmp_path,
        """g (float[N] x) => (float[N] y) { s = Shape(x) y = local.F(s) }
        <domain: "local", opset_import: ["": 21]> F (p) => (q) {
            a = ConstantOfShape<value = float[1] {1}>(p) q = Softmax(a) }""",
    )
    env = infer_shapes(model.ir, {"x": TensorInfo(model.ir.graph.inputs[0].dtype, (4,))})
    executor = Executor(model, planned(model, env), env, check=True)
    for length in (4, 2, 8):
        y = executor.run({"x": np.zeros(length, np.float32)})["y"]
        np.testing.assert_allclose(y, np.full(length, 1 / length, np.float32), strict=True)


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        ("float[1024, 1024] x", "RandomNormalLike(x)"),
        ("float[1024, 1024] x", "Bernoulli(x)"),
        ("float[4, 1024] x, int64[1024, 1] i", "GatherND(x, i)"),
        ("float[4, 1024] x, int64[1024, 1024] i", "GatherElements(x, i)"),
    ],
)
def test_a_kernel_that_uses_the_heap_takes_one_tile_at_a_time(tmp_path, inputs, call):
    assert heap_bytes(*prepared(model_of(tmp_path, inputs, call))) < 1 << 19


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        (HEADS, "Attention(x, x, x)"),
        (IMAGE, "Softmax<axis = 1>(x)"),
        (f"{IMAGE}, float[16, 4, 3, 3] w", "ConvTranspose(x, w)"),
    ],
)
def test_only_the_estimate_for_onnxruntime_reserves_whole_scratch(tmp_path, inputs, call):
    model = model_of(tmp_path, inputs, call)
    env = env_of(model)
    assert list(planned(model, env).buffers.ids) == ["y"]
    assert any(name.endswith(":scratch") for name in lower(model, env).values)


def test_a_row_too_long_for_the_scratch_space_is_reported(tmp_path):
    model = model_of(tmp_path, "float[600000] x", "LogSoftmax(x)")
    executor, feeds = prepared(model)
    x = feeds["x"].astype(np.float64)
    np.testing.assert_allclose(executor.run(feeds)["y"], x - np.log(np.exp(x).sum()), rtol=1e-5)
    assert list(executor.outside) == [f"{model.ir.graph[0].name}:scratch"]


@pytest.mark.parametrize("check", [False, True])
def test_checking_poisons_what_a_kernel_leaves_in_the_scratch_space(tmp_path, monkeypatch, check):
    def leaves(call):
        call.scratch((4,), np.float32)[...] = 7
        return call.operand(0)

    monkeypatch.setitem(native_kernels(), "Neg", leaves)
    monkeypatch.setitem(native_kernels(), "Abs", lambda call: call.scratch((4,), np.float32))
    model = parse(tmp_path, "g (float[4] x) => (float[4] y) { a = Neg(x) y = Abs(a) }")
    executor, feeds = prepared(model, check=check)
    np.testing.assert_array_equal(executor.run(feeds)["y"], np.nan if check else 7)
