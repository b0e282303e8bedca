import random
from dataclasses import replace

import numpy as np
import pytest

from lowtide.graph.onnx.arena.storage import storage_of
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.plans import Plan
from lowtide.passes.pack import pool_by_form
from lowtide.runtime.executor import Executor, planned, unplanned
from tests.graph.onnx.arena.random_models import random_model
from tests.graph.textual import env_of, parse, run

GROWING = """g (float[N] x, int64 n) => (float[?] y, float[?, N] rows) {
    y, rows = Loop(n, "", x) <body = b (int64 i, bool go, float[?] p)
        => (bool on, float[?] p2, float[N] row) {
        on = Identity(go) t = Tanh(p) p2 = Concat<axis = 0>(t, x)
        f = Cast<to = 1>(i) row = Mul(x, f) }> }"""
COUNTED = """g (float[N] x) => (float[N] y, float[?, N] rows) <int64 n = {5}> {
    k = Neg(x)
    y, rows = Loop(n, "", k) <body = b (int64 i, bool go, float[N] p)
        => (bool on, float[N] p2, float[N] row) {
        on = Identity(go) p2 = Add(p, x) row = Exp(p2) }> }"""
BACKWARDS = """g (float[2, N] x) => (float[2] y, float[2, N] z) <float[2] zero = {0, 0}> {
    y, z = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
        scan_input_directions = [1], scan_output_directions = [1],
        body = b (float[2] s, float[2] e) => (float[2] s2, float[2] r) {
        s2 = Add(s, e) r = Neg(s2) }> }"""


def pooled(model, env, *, in_place):
    """The pool hands bytes on as soon as they are free."""
    storage = storage_of(model, env, in_place=in_place)
    return Plan((), storage.buffers, pool_by_form(storage.buffers, {}, alignment=1), storage.layout)


def answers(executor, feeds):
    return [x.copy() for x in executor.run(feeds).values()]


def agree(actual, expected):
    pairs = zip(actual, expected, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs)


def random_feeds(seed):
    rng = np.random.default_rng(seed)
    numbers = {
        n: rng.standard_normal(s, np.float32) for n, s in {"x": (3, 3), "rows": (2, 3, 3)}.items()
    }
    return numbers | {"yes": np.array(seed % 2 == 0), "no": np.array(seed % 3 == 0)}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_give_onnxruntimes_answers_under_any_plan(tmp_path, seed):
    model = parse(tmp_path, random_model(random.Random(seed)))
    env = env_of(model)
    cases = [(feeds, run(model, feeds)) for feeds in map(random_feeds, (seed, seed + 1))]
    for plan in (planned(model, env), pooled(model, env, in_place=seed % 2), unplanned(model)):
        executor = Executor(model, plan, env, check=True)
        assert all(agree(answers(executor, feeds), expected) for feeds, expected in cases)
        assert bool(executor.outside) == (plan.arena_bytes == 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_any_lifetime_cut_short_changes_the_answer_only_when_checking(tmp_path, seed):
    rng, names, lines = random.Random(seed), ["x"], []
    for made in (f"v{index}" for index in range(8)):
        lines.append(f"{made} = {rng.choice(('Add', 'Sub'))}({names[-1]}, {rng.choice(names)})")
        names.append(made)
    model = parse(tmp_path, f"g (float[4] x) => (float[4] v7) {{ {' '.join(lines)} }}")
    env, feeds = env_of(model), {"x": np.arange(4, dtype=np.float32)}
    storage, expected = storage_of(model, env, in_place=False), run(model, feeds)
    for row in range(7):
        upper = storage.buffers.upper.copy()
        upper[row] -= 1
        apart = Plan((), replace(storage.buffers, upper=upper), 64 * np.arange(8), storage.layout)
        assert agree(answers(Executor(model, apart, env), feeds), expected)
        assert not agree(answers(Executor(model, apart, env, check=True), feeds), expected)


@pytest.mark.parametrize("text", [GROWING, COUNTED, BACKWARDS], ids=["grows", "counts", "scans"])
def test_values_leave_the_arena_only_when_they_outgrow_their_place(tmp_path, text):
    model = parse(tmp_path, text)
    rows = (2,) if text is BACKWARDS else ()
    sizes = {"x": TensorInfo(model.ir.graph.inputs[0].dtype, (*rows, 4))}
    env = infer_shapes(model.ir, sizes)
    executor = Executor(model, planned(model, env), env, check=True)
    for length in (4, 3, 4, 9):
        feeds = {"x": np.random.default_rng(length).random((*rows, length), np.float32)}
        feeds |= {"n": np.array(3)} if text is GROWING else {}
        assert agree(answers(executor, feeds), run(model, feeds))
        assert bool(executor.outside) == (length > 4 or text is GROWING)


def test_an_input_that_shrinks_to_a_broadcast_is_not_written_over(tmp_path):
    text = "g (float[A] x, float[B] y) => (float[?] z) { a = Neg(x) z = Sum(a, y, a) }"
    model = parse(tmp_path, text)
    env = infer_shapes(model.ir, {v.name: TensorInfo(v.dtype, (4,)) for v in model.ir.graph.inputs})
    plan = planned(model, env)
    assert plan.layout.values["z"].sharing == "in_place"
    feeds = {"x": np.ones(1, np.float32), "y": np.arange(4, dtype=np.float32)}
    assert agree(answers(Executor(model, plan, env), feeds), run(model, feeds))


def test_a_call_of_a_function_runs_as_one_step(tmp_path):
    text = """g (float[2, 2] x) => (float[2, 2] y) { a = local.Twice(x) y = local.Twice(a) }
        <domain: "local", opset_import: ["": 21]> Twice (p) => (q) {
            t = Softmax(p) q = MatMul(t, p) }"""
    model = parse(tmp_path, text)
    env, feeds = env_of(model), {"x": np.eye(2, dtype=np.float32)}
    executor = Executor(model, planned(model, env), env, check=True)
    assert agree(answers(executor, feeds), run(model, feeds))
