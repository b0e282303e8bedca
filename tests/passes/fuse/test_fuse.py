"""Fusion and recomputation between kernels, against onnxruntime and arithmetic done by hand."""

import json
import math
import random

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowtide
from lowtide.cli.summary import print_result
from lowtide.contract.options import Options
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.fuse.codegen import write_model
from lowtide.passes.fuse.fusion import flatten, fuse
from lowtide.passes.fuse.recompute import Cloner, Limits, recompute_edges
from lowtide.solvers.effort import NEVER

HEADER = '<ir_version: 10, opset_import: ["": 18, "own": 1]>\n'
OWN = '<domain: "own", opset_import: ["": 18]>\n'
TENSOR_BYTES = 256 * 64 * 4
ALONE = {"target": "arena", "time_limit": 2}
OTHERS = ["chunk", "recompute", "in_place"]

DIAMOND = """
diamond (float[n, 64] x) => (float[n, 64] y) {
    [source] a = Tanh(x)
    [third] c = Softmax(a)
    [target] y = Mul(a, c)
}"""
DIAMOND_OF_FUNCTIONS = f"""
diamond (float[n, 64] x) => (float[n, 64] y) {{
    [source] a, b = own.Source(x)
    [third] c = own.Third(b)
    [target] y = own.Target(a, c)
}}
{OWN} Source (x) => (a, b) {{ n = Neg(x) a = Tanh(n) b = Sin(n) }}
{OWN} Third (b) => (c) {{ c = Softmax(b) }}
{OWN} Target (a, c) => (y) {{ m = Mul(a, c) y = Relu(m) }}
"""
FORK = f"""
fork (float[n, 64] x) => (float[n, 1] y, float[n, 1] z) <int64[1] axes = {{1}}> {{
    [source] a, b = own.Source(x)
    [first] y = ReduceMax<keepdims = 1>(b, axes)
    [target] z = ReduceMin<keepdims = 1>(a, axes)
}}
{OWN} Source (x) => (a, b) {{ a = Tanh(x) b = Sin(x) }}
"""
GRAPH_NETWORK = """
network (float[32, 64] x, int64[256] senders, int64[256, 1] receivers) => (float[32, 64] y)
<int64[2] repeats = {16, 1}, int64[1] axes = {0}> {
    [embed] h = Softmax(x)
    [gather] messages = Gather(h, senders)
    [near] first = ScatterND<reduction = "add">(x, receivers, messages)
    wide = Tile(first, repeats)
    mixed = Softmax(wide)
    pooled = ReduceMax(mixed, axes)
    update = Add(x, pooled)
    [far] y = ScatterND<reduction = "add">(update, receivers, messages)
}"""


def saved(text, folder):
    onnx.save(onnx.parser.parse_model(HEADER + text), path := folder / "given.onnx")
    return path


def rows(count=256):
    return {"x": np.random.default_rng(0).standard_normal((count, 64), np.float32)}


def assert_same_answers(before, after, feeds):
    onnx.checker.check_model(after, full_check=True)
    expected, found = (onnxruntime.InferenceSession(p).run(None, feeds) for p in (before, after))
    for one, other in zip(expected, found, strict=True):
        np.testing.assert_allclose(other, one, rtol=1e-4, atol=1e-5)


def with_and_without(path, feeds, **options):
    folder = path.parent
    options = {"inputs": feeds, **ALONE, **options}
    without = lowtide.optimize(path, folder / "without", disable=[*OTHERS, "fuse"], **options)
    result = lowtide.optimize(path, folder / "with", disable=OTHERS, **options)
    assert result.verification.status == "passed"
    assert_same_answers(path, folder / "with/model.onnx", feeds)
    nodes = onnx.load(folder / "with/model.onnx").graph.node
    plan = json.loads((folder / "with/plan.json").read_text())
    assert plan["schedule"] == [node.name for node in nodes]
    return result, without.planned.after.arena_bytes - result.planned.after.arena_bytes


def described(edge):
    return edge.source, edge.target, edge.type, edge.saved_bytes


@pytest.mark.slow
@pytest.mark.parametrize("text", [DIAMOND, DIAMOND_OF_FUNCTIONS], ids=["nodes", "functions"])
def test_a_diamonds_arena_falls_by_its_long_edge(tmp_path, capsys, text):
    path = saved(text, tmp_path)
    result, fall_bytes = with_and_without(path, rows(), max_overhead="50%")
    assert described(result.recomputed_edges[0]) == ("source", "target", "long_term", TENSOR_BYTES)
    assert fall_bytes == TENSOR_BYTES
    assert_same_answers(path, tmp_path / "with/model.onnx", rows(3))
    assert "long-term" in (tmp_path / "with/report.html").read_text()
    print_result(result, Options(target="arena"), tmp_path)
    assert "Recomputed a of source in target (long-term)" in capsys.readouterr().out


@pytest.mark.slow
def test_a_gather_is_taken_again_for_its_distant_reader(tmp_path):
    draw = np.random.default_rng(0).integers
    feeds = {**rows(32), "senders": draw(0, 32, 256), "receivers": draw(0, 32, (256, 1))}
    result, fall_bytes = with_and_without(saved(GRAPH_NETWORK, tmp_path), feeds, max_overhead="50%")
    net_bytes = TENSOR_BYTES - 32 * 64 * 4
    assert list(map(described, result.recomputed_edges)) == [
        ("gather", "far", "long_term", net_bytes)
    ]
    assert fall_bytes == net_bytes
    model = onnx.load(tmp_path / "with/model.onnx")
    sources = {}
    for node in model.graph.node:
        found = set(node.input).union(*(sources.get(name, ()) for name in node.input))
        sources.update(dict.fromkeys(node.output, found))
    _, again = (node for node in model.graph.node if node.op_type == "Gather")
    assert "update" in sources[again.output[0]]


@pytest.mark.slow
def test_a_threshold_above_the_gain_leaves_the_edge_and_the_model_alone(tmp_path):
    path = saved(DIAMOND_OF_FUNCTIONS, tmp_path)
    options = {"lifetime_threshold": "65KiB", "local_peak_threshold": "65KiB", **ALONE}
    result = lowtide.optimize(path, tmp_path / "out", inputs=rows(), disable=OTHERS, **options)
    assert not result.recomputed_edges
    assert "fuse" not in result.strategy.applied
    assert {each.domain for each in onnx.load(tmp_path / "out/model.onnx").functions} == {"own"}


def sizer(feeds):
    inputs = {name: TensorInfo(ir.DataType.FLOAT, array.shape) for name, array in feeds.items()}
    return lambda model: infer_shapes(model.ir, inputs)


def planned_peak(model, feeds):
    graph = lower(model, sizer(feeds)(model))
    return peak_bytes(buffers_of(graph, listed(graph)))


def rewritten(path, feeds, *, most_inputs=16, long_term=None, short_term=None, most_cost=math.inf):
    flat = flatten(load_model(path), sizer(feeds))
    start, cloner = fuse(flat, most_inputs=most_inputs), Cloner(flat)
    limits = Limits({"long_term": long_term, "short_term": short_term}, None, most_cost, NEVER)
    rewrite = recompute_edges(start, cloner, limits)
    return start, rewrite, write_model(flat, rewrite.fused, cloner.orderable)


def test_a_short_term_edge_answers_to_its_own_threshold(tmp_path):
    path = saved(FORK, tmp_path)
    _, rewrite, model = rewritten(path, rows(), long_term=1 << 30, short_term=TENSOR_BYTES)
    assert list(map(described, rewrite.edges)) == [("source", "target", "short_term", TENSOR_BYTES)]
    assert [node.op_type for node in model.ir.graph].count("Tanh") == 1
    assert_same_answers(path, save_model(model, tmp_path / "out"), rows())
    assert not rewritten(path, rows(), short_term=TENSOR_BYTES + 1)[1].edges


def test_no_edge_is_recomputed_beyond_the_cost_allowed(tmp_path):
    path = saved(DIAMOND, tmp_path)
    _, rewrite, _ = rewritten(path, rows())
    assert rewrite.edges
    assert not rewritten(path, rows(), most_cost=rewrite.fused.cost - 1)[1].edges


@pytest.mark.parametrize(("middle", "tensors"), [("Sin", 1), ("Softmax", 3)])
def test_values_inside_a_function_count_unless_it_runs_in_tiles(tmp_path, middle, tensors):
    text = f"""call (float[n, 64] x) => (float[n, 64] y) {{ y = own.F(x) }}
    {OWN} F (x) => (y) {{ a = Neg(x) b = {middle}(a) y = Add(a, b) }}"""
    assert planned_peak(load_model(saved(text, tmp_path)), rows()) == tensors * TENSOR_BYTES


STATEMENTS = (
    "{y} = Tanh({a})",
    "{y} = Sin({a})",
    "{y} = Add({a}, {b})",
    "{y} = Mul({a}, {b})",
    "{y} = Clip({a}, , half)",
    "{y} = Softmax({a})",
    "{y} = Identity({a})",
    "{y}m = ReduceMax({a}, axes) {y}s = Sin({y}m) {y} = Sub({b}, {y}s)",
    "{y}c = Greater({a}, half) {y} = Where({y}c, {a}, {b})",
    "{y} = Gather({a}, order)",
    '{y} = ScatterND<reduction = "add">({a}, places, {b})',
    "{y}, {y}b = own.Tiled({a}, {b})",
    "{y} = own.Mixed({a})",
    "{y} = If(yes) <then_branch = t () => (float[4, 64] {y}t) {{ {y}t = Neg({a}) }},"
    " else_branch = e () => (float[4, 64] {y}e) {{ {y}e = Abs({b}) }}>",
)
WEIGHTS = """<float half = {0.5}, bool yes = {1}, int64[1] axes = {1},
    int64[4] order = {2, 0, 0, 3}, int64[4, 1] places = {1, 1, 0, 3}>"""
FUNCTIONS = f"""
{OWN} Tiled (a, b) => (y, z) {{ k = Constant<value_float = 0.5>() z = Mul(a, k) y = Max(z, b) }}
{OWN} Mixed (a) => (y) {{ n = Neg(a) c = Cos(n) s = Softmax(c) y = Mul(s, n) }}"""


def random_model(seed):
    draw = random.Random(seed)
    names, lines = ["x"], []
    for at in range(draw.randint(2, 20)):
        operands = {"a": draw.choice(names[-3:]), "b": draw.choice(names)}
        lines.append(draw.choice(STATEMENTS).format(y=f"t{at}", **operands))
        names.append(f"t{at}")
    returned = ", ".join(f"float[4, 64] {n}" for n in sorted({names[-1], draw.choice(names[1:])}))
    return f"g (float[4, 64] x) => ({returned}) {WEIGHTS} {{ {' '.join(lines)} }} {FUNCTIONS}"


@pytest.mark.slow
@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.integers(0, 1 << 30), st.sampled_from([1, 2, 16]))
def test_a_random_graph_keeps_its_answers_and_its_promised_peak(tmp_path_factory, seed, most):
    folder = tmp_path_factory.mktemp("random")
    path = saved(random_model(seed), folder)
    start, rewrite, model = rewritten(path, rows(4), most_inputs=most)
    written = save_model(model, folder)
    assert_same_answers(path, written, rows(4))
    assert (rewrite.fused.peak_bytes < start.peak_bytes) == bool(rewrite.edges)
    gate_bytes = 64
    assert 0 <= planned_peak(load_model(written), rows(4)) - rewrite.fused.peak_bytes <= gate_bytes


@pytest.mark.slow
def test_the_pass_says_that_it_needs_the_arena_target(tmp_path):
    path = saved(DIAMOND, tmp_path)
    others = ["chunk", "release", "order", "recompute"]
    result = lowtide.optimize(path, tmp_path / "out", inputs=rows(), enable="fuse", disable=others)
    assert any("fuse" in each and "target=arena" in each for each in result.warnings)


@pytest.mark.slow
def test_fusion_that_would_raise_the_arena_is_set_aside(tmp_path, monkeypatch):
    text = """sum (float[n, 64] x) => (float[n, 64] y) {
        a = Softmax(x) b = LogSoftmax(x) ab = Add(a, b)
        c = Hardmax(x) abc = Add(ab, c) d = Softmax<axis = -1>(x) y = Add(abc, d) }"""
    monkeypatch.setattr("lowtide.passes.fuse._MOST_INPUTS", (16,))
    result, fall_bytes = with_and_without(saved(text, tmp_path), rows())
    assert fall_bytes == 0
    assert "fuse" not in result.strategy.applied
    assert "saved no memory" in {stage.name: stage.summary for stage in result.stages}["fuse"]


@pytest.mark.slow
def test_a_fused_model_with_other_answers_gives_way_to_the_unfused(tmp_path, monkeypatch):
    wrong = load_model(saved(DIAMOND.replace("Softmax", "Neg").replace("a, c", "c, c"), tmp_path))

    flat = flatten(wrong, sizer(rows()))
    monkeypatch.setattr(
        "lowtide.passes.fuse.write_model",
        lambda *_: write_model(flat, fuse(flat, most_inputs=2), ()),
    )
    result, fall_bytes = with_and_without(saved(DIAMOND, tmp_path), rows(), max_overhead="50%")
    assert (fall_bytes, result.recomputed_edges) == (0, [])
    assert any("outputs differ" in warning for warning in result.warnings)
