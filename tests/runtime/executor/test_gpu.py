"""Whole models on CuPy, and the places where it departs from numpy."""

import random
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import lowtide
from lowtide.runtime import devices
from lowtide.runtime.executor import Executor, planned
from tests import decoders
from tests.gpu.devices import answers, on_cuda, one_node
from tests.graph.onnx.arena.random_models import random_model
from tests.graph.textual import env_of, parse, run, write
from tests.onnx_models import saved, session
from tests.passes.gradient import networks
from tests.runtime.executor.test_interpreter import agree, random_feeds

pytestmark = on_cuda

HUGE = np.int64([2**62 + 1, -(2**62) - 1, 7, -7, 6])


def assert_as_on_the_cpu(node, feeds, device, opset=23):
    [found], [expected] = (answers(node, feeds, each, opset) for each in (device, "cpu"))
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.slow
def test_a_decoder_runs_by_its_chunked_and_fused_plan(tmp_path, device):
    model, feeds = decoders.decoder(vocabulary=100, layers=1), decoders.step(1, 256, 3, layers=1)
    options = {"target": "arena", "budget": "50%", "time_limit": 1}
    result = lowtide.optimize(saved(model, tmp_path), tmp_path / "out", inputs=feeds, **options)
    assert "chunk" in result.strategy.applied
    ran = lowtide.run(tmp_path / "out", feeds, device=device, check=True)
    assert agree(ran.outputs.values(), session(model).run(None, feeds))
    assert not ran.summary.warnings


@pytest.mark.slow
def test_a_transformer_trains_as_on_the_cpu(tmp_path, device):
    path, feeds = saved(networks.transformer(2, 8, layers=1), tmp_path), networks.batch_of(2, 8)
    options = {"target": "arena", "gradient": "loss", "learning_rate": 0.1, "time_limit": 1}
    lowtide.optimize(path, tmp_path / "out", inputs=feeds, **options)
    ours, theirs = (
        lowtide.run(tmp_path / "out", feeds, device=each, loop_size=3, check=True)
        for each in (device, "cpu")
    )
    assert agree(ours.outputs.values(), theirs.outputs.values())
    assert ours.summary.scalars["loss"][-1] < ours.summary.scalars["loss"][0]
    assert not ours.summary.fallback_operators


@pytest.mark.parametrize("seed", range(8))
def test_random_control_flow_gives_onnxruntimes_answers(tmp_path, device, seed):
    model, feeds = parse(tmp_path, random_model(random.Random(seed))), random_feeds(seed)
    env = env_of(model)
    executor = Executor(model, planned(model, env), env, device=devices.start(device), check=True)
    assert agree(devices.to_host(list(executor.run(feeds).values())), run(model, feeds))


def test_types_that_a_gpu_lacks_stay_on_the_cpu(tmp_path, device):
    text = """g (float[2, 3] x, string[2] words) => (float[3, 2] y, string[2, 2] said, float n)
        <int64 two = {2}, int64 first = {0}> {
        small = Cast<to = 17>(x) turned = Transpose(small) wide = Cast<to = 1>(turned) y = Neg(wide)
        said = Loop(two, "") <body = b (int64 i, bool go) => (bool on, string[2] row) {
            on = Identity(go) row = Identity(words) }>
        rows = SplitToSequence(x)
        sums = SequenceMap(rows) <body = c (float[1, 3] r) => (float s) {
            s = ReduceSum<keepdims = 0>(r) }>
        head = SequenceAt(sums, first) n = Neg(head) }"""
    feeds = {"x": np.float32([[1, 2, 4], [8, 16, 33]]), "words": np.array(["a", "b"], object)}
    ran = lowtide.run(write(tmp_path, text), feeds, device=device, check=True)
    assert {name: each.tolist() for name, each in ran.outputs.items()} == {
        "y": [[-1, -8], [-2, -16], [-4, -32]],
        "said": [["a", "b"], ["a", "b"]],
        "n": -7,
    }
    assert "Transpose" in ran.summary.fallback_operators
    assert "Neg" not in ran.summary.fallback_operators


def test_a_misaligned_place_is_left_empty(tmp_path, device):
    model = parse(tmp_path, "g (double[3] x) => (double[3] y) { y = Neg(x) }")
    plan = planned(model, env := env_of(model))
    shifted = replace(plan, offsets=plan.offsets + 4)
    executor = Executor(model, shifted, env, device=devices.start(device))
    assert executor.run({"x": np.float64([1, 2, 3])})["y"].tolist() == [-1, -2, -3]
    assert executor.outside == {"y": 24}


def test_a_result_in_place_takes_no_copy_of_its_operand(tmp_path, device):
    model = parse(
        tmp_path, "g (float[999, 999] x) => (float[999, 999] y) { n = Neg(x) y = Exp(n) }"
    )
    env, xp = env_of(model), devices.namespace(device)
    executor = Executor(model, planned(model, env), env, device=devices.start(device))
    feeds = {"x": xp.zeros((999, 999), np.float32)}
    assert heap_bytes(xp, lambda: executor.run(feeds)) < feeds["x"].nbytes / 2


def heap_bytes(xp, action):
    if hasattr(xp, "cuda"):
        pool = xp.cuda.MemoryPool()
        with xp.cuda.using_allocator(pool.malloc):
            action()
        return pool.total_bytes()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Div", (HUGE, np.int64([[3], [-3]])), {}),
        ("Mod", (HUGE, np.int64([[3], [-3]])), {"fmod": 1}),
        ("Mod", (np.float32([1e10, -1e10, 6, -1]), np.float32([[3], [-3], [np.inf]])), {}),
        ("BitShift", (np.uint8([255]), np.uint8([0, 7, 8, 200])), {"direction": "LEFT"}),
        ("BitShift", (HUGE, np.int64([[1], [64], [2**32], [-1]])), {"direction": "RIGHT"}),
        ("Pow", (np.int64([3, 5]), np.float32([2, 3])), {}),
        ("Erf", (np.int32([-9, 0, 9]),), {}),
        ("Identity", (np.float32(-0.0),), {}),
        (
            "MatMul",
            (np.ones((2, 2, 300), ml_dtypes.bfloat16), np.ones((2, 300, 2), ml_dtypes.bfloat16)),
            {},
        ),
    ],
)
def test_arithmetic_is_numpys_where_cupys_differs(device, op, inputs, attributes):
    assert_as_on_the_cpu(*one_node(op, *inputs, **attributes), device, opset=28)
