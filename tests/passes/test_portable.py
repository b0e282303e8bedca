"""Portable models, in the real runtimes. The answers come from the original, in onnxruntime."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest

import lowtide
from examples import transformer
from lowtide.contract.options import Options
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.sizes import resolve_ranges
from lowtide.passes.chunk import Chunk
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.portable import lowered
from lowtide.passes.release import Release, Releasing, release
from lowtide.passes.weights.external import External
from lowtide.passes.weights.layout import WeightLayout
from lowtide.passes.weights.tie import Tie
from lowtide.pipeline.strategy import Traits, compile_strategy
from lowtide.runtime.ort.prepack import save_with_packing
from lowtide.runtime.ort.session import Session
from tests.fuzz.jobs import oracle
from tests.fuzz.jobs.forcing import forced_job
from tests.fuzz.jobs.models import draw_model
from tests.graph.textual import parse
from tests.onnx_models import Sketch, saved, session
from tests.runtimes.hosts import COMMANDS, FOLDER, Host


@pytest.fixture(scope="module")
def hosts():
    if not (FOLDER / "installed").exists():
        pytest.skip("The other runtimes are missing. Run tests/runtimes/install.sh.")
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Host(name))) for name in COMMANDS]


def assert_same_everywhere(hosts, original, path, inputs):
    reference = session(original)
    names = [each.name for each in reference.get_outputs()]
    answers = [dict(zip(names, reference.run(None, feeds), strict=True)) for feeds in inputs]
    for host in hosts:
        host.load(path)
        for feeds, expected in zip(inputs, answers, strict=True):
            actual = dict(zip(names, host.run(feeds), strict=True))
            assert (host.name, oracle.difference(expected, actual)) == (host.name, None)


def tokens(*shape):
    ids = np.random.default_rng(0).integers(0, 100, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def program_of(model, folder, **fields):
    loaded = load_model(saved(model, folder))
    ranges = resolve_ranges(loaded, {}, {})
    return OnnxProgram(sized=SizedModel(loaded, ranges.at(ranges.top)), **fields)


@pytest.mark.slow
def test_a_job_saves_memory_with_a_model_that_runs_everywhere_at_any_size(hosts, tmp_path):
    model = transformer.build(layers=1, dynamic=True)
    newer = onnx.ModelProto.FromString(model.SerializeToString())
    newer.ir_version, newer.opset_import[0].version = 11, 22
    options = {"inputs": tokens(4, 320), "portable": True, "disable": "order,recompute,pin"}
    result = lowtide.optimize(saved(newer, tmp_path), tmp_path / "out", **options)
    assert "chunk" in result.strategy.applied
    assert result.measured.after.activation_bytes < result.measured.before.activation_bytes / 2
    assert "Run lowtide last" in (tmp_path / "out/report.html").read_text()
    inputs = [tokens(*shape) for shape in ((4, 320), (1, 3), (7, 131))]
    assert_same_everywhere(hosts, model, tmp_path / "out/model.onnx", inputs)


@pytest.mark.slow
def test_each_stage_of_a_pipeline_runs_everywhere(hosts, tmp_path):
    model, values = transformer.build(layers=2, dynamic=True), tokens(2, 320)
    options = {"portable": True, "stages": 2, "budget": "50%", "disable": "order,recompute,pin"}
    result = lowtide.optimize(saved(model, tmp_path), tmp_path / "out", inputs=values, **options)
    assert "chunk" in result.strategy.applied
    stages = [tmp_path / f"out/stage-{number}.onnx" for number in range(2)]
    values |= oracle.Runner(stages, optimized=True).run(values)
    for path in stages:
        feeds = {each.name: values[each.name] for each in session(path).get_inputs()}
        assert_same_everywhere(hosts, path, path, [feeds])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 6, 10, 19, 27, 98])
def test_drawn_models_run_everywhere_after_any_rewrites(hosts, tmp_path, seed):
    (draft, original), random = draw_model(seed), np.random.default_rng([seed, 1])
    sample, path = draft.sample(), saved(original.proto, tmp_path)
    [file], applied = forced_job(path, sample, {"portable": True}, random)
    assert "chunk" in applied
    (portable := tmp_path / "portable.onnx").write_bytes(file)
    inputs = [sample]
    for feeds in (draft.other_feeds(random) for _ in range(3)):
        with suppress(oracle.Refused):
            original.optimized.run(feeds)
            inputs += [feeds] * all(array.size for array in feeds.values())
    assert_same_everywhere(hosts, original.proto, portable, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("hides", [False, True])
def test_tied_and_mapped_weights_need_only_standard_operators(hosts, tmp_path, hides):
    s = Sketch()
    table = s.weight(1100, 64)
    rows = s.Gather(table, s.input("ids", 1, 5, dtype=np.int64))
    model = s.model(s.MatMul(s.Tanh(rows), s.Transpose(table)))
    program = program_of(model, tmp_path, is_portable=True)
    program = External().apply(Tie().apply(program, None).program, None).program
    if hides:
        program = replace(program, weights=WeightLayout(frozenset({(table, "FusedMatMul")})))
    path = save_model(program.shipped, tmp_path / "out")
    assert [each.domain for each in onnx.load(path).opset_import] == [""]
    assert_same_everywhere(hosts, model, path, [{"ids": np.arange(5)[None]}])


@pytest.mark.slow
def test_saved_packing_and_a_bodys_own_weights_load_everywhere(hosts, tmp_path):
    s, inner = Sketch(), Sketch(seed=1)
    x = s.MatMul(s.input("x", 2, 256), s.weight(256, 256))
    inner.nodes, inner.weights = [*s.nodes], [*s.weights]  # So that its names are new ones.
    own = inner.MatMul(x, inner.weight(256, 256))
    result = [onnx.helper.make_tensor_value_info(own, onnx.TensorProto.FLOAT, [2, 256])]
    branch = onnx.helper.make_graph(inner.nodes[1:], "branch", [], result, inner.weights[1:])
    model = s.model(s.If(s.input("c", dtype=bool), then_branch=branch, else_branch=branch))
    mapped = replace(load_model(saved(model, tmp_path)), external_data=True, is_prepacked=True)
    path = save_with_packing(lowered(mapped), tmp_path / "out")
    assert b"CausalConvWithState" in path.read_bytes()
    feeds = {"x": s.random.standard_normal((2, 256), np.float32), "c": np.array(True)}
    assert_same_everywhere(hosts, model, path, [feeds])


@pytest.mark.slow
def test_a_fused_causal_attention_in_pieces_runs_everywhere(hosts, tmp_path):
    s, settings = Sketch(), {"num_heads": 4, "unidirectional": 1, "domain": "com.microsoft"}
    attended = s.Attention(s.input("x", 1, 96, 16), s.weight(16, 48), s.weight(48), **settings)
    model = s.model(s.Tanh(attended), domains=["com.microsoft"])
    chunking = Chunking(Policy(20_000, 20_000, is_portable=True), is_prepared=True)
    chunked = Chunk().apply(program_of(model, tmp_path, is_portable=True), chunking).program
    assert chunked.loops.outline
    feeds = {"x": s.random.standard_normal((1, 96, 16), np.float32)}
    assert_same_everywhere(hosts, model, save_model(chunked.shipped, tmp_path / "out"), [feeds])


@pytest.mark.slow
def test_a_convolution_that_only_branches_read_runs_everywhere(hosts, tmp_path):
    text = """g (float[1, 1, n, 3] x, bool c) => (float[1, 1, n, 3] y) <float[1, 1, 1, 1] w = {2}> {
        v = Conv(x, w)
        computed = Not(c)
        u = If(computed) <
            then_branch = t () => (float[] r) { r = Sin(v) },
            else_branch = e () => (float[] q) { q = Cos(v) }>
        y = Conv(u, w)
    }"""
    original = save_model(model := parse(tmp_path, text), tmp_path / "original")
    feeds = {"x": np.ones((1, 1, 4, 3), np.float32), "c": np.array(True)}
    assert_same_everywhere(hosts, original, save_model(lowered(model), tmp_path / "out"), [feeds])


@pytest.mark.slow
def test_the_memory_pattern_stays_off_without_a_sequence(tmp_path):
    released = release(load_model(saved(transformer.build(4, 256, layers=1), tmp_path)))
    paths = [tmp_path / "model.onnx", save_model(lowered(released), tmp_path / "out")]
    assert b"SequenceEmpty" not in paths[1].read_bytes()
    held = []
    for path in paths:
        with Session(path, tokens(4, 256), threads=1, timeout_seconds=60) as running:
            held.append(running.measure()[0].run_bytes)
    assert held[1] < 0.75 * held[0]


def test_the_branches_of_the_wrapper_agree_in_rank_by_default(tmp_path):
    s = Sketch()
    x = s.Relu(s.input("x", 2, 3, 4))
    program = program_of(s.model(x, s.ReduceSum(x, [0], keepdims=0)), tmp_path)
    path = save_model(Release().apply(program, Releasing()).program.shipped, tmp_path / "out")
    wrapper = onnx.shape_inference.infer_shapes(onnx.load(path)).graph.node[-1]
    for branch in wrapper.attribute:
        assert [len(each.type.tensor_type.shape.dim) for each in branch.g.output] == [3, 2]


@pytest.mark.parametrize(
    ("options", "left_out"), [({"memory": "process"}, set()), ({"target": "arena"}, {"fuse"})]
)
def test_only_a_pass_with_no_portable_form_is_left_out(options, left_out):
    usual, portable = (
        compile_strategy(Traits("onnx"), Options(portable=each, **options))
        for each in (False, True)
    )
    assert set(usual.applied) - set(portable.applied) == left_out
    blamed = {it.name for it in portable.disabled if "no portable form, because" in it.reason}
    assert blamed == left_out


def test_an_operator_that_is_too_new_is_refused_by_name(tmp_path):
    s = Sketch(opset=23)
    path = saved(s.model(s.RMSNormalization(s.input("x", 2, 4), s.weight(4))), tmp_path)
    with pytest.raises(lowtide.BadInput, match=r"RMSNormalization .* Export it at opset 21"):
        lowtide.optimize(path, tmp_path / "out", portable=True)
