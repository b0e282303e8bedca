"""Sliced models against numpy's slices of what onnxruntime gives for the whole."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper

from lowtide.contract.slices import OutputSlice, parse_slice
from lowtide.graph.onnx.conversion import upgraded
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.onnx_program import SizedModel
from lowtide.passes.slices import region, sliced_at_the_end, sliced_early
from tests.decoders import decoder, returning, step
from tests.fuzz.jobs.models import draw_model
from tests.fuzz.jobs.oracle import Refused, Runner, difference
from tests.onnx_models import Sketch, saved, session
from tests.passes.chunk.operator_cases import CASES
from tests.passes.chunk.random_graphs import token_network
from tests.passes.chunk.splitting import SAMPLE, SWEEP, Draft, subject_of
from tests.passes.chunk.test_rules import opsets

ENTRIES = (0, -1, 2, *np.s_[-1:, :2, 1:, 1:-1, -3:2, ::2, -2::-3])


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(region, "_copy_work", lambda *_: 0)
    monkeypatch.setattr(region, "_GUARD_WORK", 0)


def sized(proto, sample, folder):
    inputs = {n: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for n, a in sample.items()}
    return SizedModel(load_model(saved(proto, folder)), inputs)


def assert_slices(model, slices, proto, inputs):
    """Where numpy refuses an index, the model must fail too."""
    onnx.checker.check_model(written := ir.to_proto(model.ir), full_check=True)
    whole, sliced = session(proto, optimized=False), session(written)
    indices = {each.output: each.index for each in slices}
    names = [value.name for value in proto.graph.output]
    assert [value.name for value in written.graph.output] == names
    for feeds in inputs:
        wholes = zip(names, whole.run(None, feeds), strict=True)
        try:
            wanted = [np.asarray(array[indices.get(name, ...)]) for name, array in wholes]
        except IndexError:
            with pytest.raises(Exception, match="out of data bounds"):
                sliced.run(None, feeds)
            continue
        for want, got in zip(wanted, sliced.run(None, feeds), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=1e-4, atol=1e-4)


def widest(source, model, op_type):
    """The most elements that a node of that type makes at the sample."""
    env = source.env_of(model)
    nodes = (node for node in model.ir.graph.all_nodes() if node.op_type == op_type)
    return max(env[node.outputs[0]].elements for node in nodes)


def test_each_index_means_what_numpy_does_at_each_length(tmp_path):
    bounds = (None, -(10**30), -4, -1, 0, 2, 10**30)
    ranges = itertools.starmap(slice, itertools.product(bounds, bounds, (None, 2, -1, -3)))
    s, entries = Sketch(), list(ranges)
    x = s.input("x", 2, "n")
    proto = s.model(*(s.Neg(x) for _ in entries))
    slices = [
        OutputSlice(y.name, (..., e)) for y, e in zip(proto.graph.output, entries, strict=True)
    ]
    inputs = [{"x": np.arange(2 * n, dtype="f").reshape(2, n)} for n in range(7)]
    model = sliced_at_the_end(sized(proto, inputs[-1], tmp_path), slices).model
    assert_slices(model, slices, proto, inputs)


@pytest.mark.parametrize("index", ["0, -1, 2", "1, ..., -3", "..., 0, ::-1", "::-1, 1", "...", ":"])
def test_several_axes_are_indexed_at_once(tmp_path, at_any_cost, index):
    s = Sketch()
    y = s.Tanh(s.MatMul(s.input("x", "a", "b", "c", 4), s.weight(4, 5)))
    proto, slices = returning(s, {"a/b.c[0]": y}), [parse_slice(f"a/b.c[0][{index}]")]
    shapes = (3, 4, 5, 4), (2, 1, 3, 4), (1, 2, 1, 4)
    inputs = [{"x": s.random.standard_normal(shape, "f")} for shape in shapes]
    assert_slices(sliced_early(sized(proto, inputs[0], tmp_path), slices)[0], slices, proto, inputs)


@pytest.mark.parametrize("flattens", [False, True])
def test_a_decoder_s_last_block_works_on_the_last_token_alone(tmp_path, flattens):
    proto, slices = decoder(layers=1, flattens=flattens), [parse_slice("logits[:, -1:]")]
    sizes = (2, 200, 0), (1, 1, 9), (3, 5, 4), (1, 7, 0)
    inputs = [step(*each, layers=1) for each in sizes]
    source = sized(proto, inputs[0], tmp_path)

    model, _ = sliced_early(source, slices)

    assert (widest(source, model, "Relu"), widest(source, model, "Softmax")) == (256, 2 * 2 * 200)
    # One row of positions for the whole batch fails a guard.
    inputs.append(inputs[2] | {"position_ids": inputs[2]["position_ids"][:1]})
    assert_slices(model, slices, proto, inputs)


def test_what_another_output_needs_stays_whole_unless_it_picks_the_same_row(tmp_path):
    s = Sketch()
    first = s.Sigmoid(s.MatMul(s.input("x", "n", "h", 64), s.weight(64, 64)))
    hidden = s.Relu(s.MatMul(first, s.weight(64, 64)))
    pooled = s.Tanh(s.Gather(hidden, 0, axis=1))
    proto = returning(s, {"hidden": hidden, "pooled": pooled, "mean": s.ReduceMean(first, [1])})
    inputs = [{"x": s.random.standard_normal((2, h, 64), "f")} for h in (100, 1, 3)]
    source, slices = sized(proto, inputs[0], tmp_path), [parse_slice("hidden[:, 0]")]

    model, _ = sliced_early(source, slices)

    assert (widest(source, model, "Sigmoid"), widest(source, model, "Relu")) == (12800, 128)
    assert_slices(model, slices, proto, inputs)


def test_a_slice_stays_at_the_end_where_copying_would_cost_more_than_it_saves(tmp_path):
    s = Sketch()
    y = s.ReduceSum(s.Add(s.input("x", 500, 64), s.input("y", 500, 64)), [1])
    source = sized(s.model(y), dict.fromkeys("xy", np.zeros((500, 64), "f")), tmp_path)
    assert sliced_early(source, [parse_slice(f"{y}[1:]")])[1].nodes == 0
    assert sliced_early(source, [parse_slice(f"{y}[:1]")])[1].nodes == 2


def test_a_slice_goes_into_both_branches(tmp_path):
    s = Sketch()
    x, weight = s.input("x", "n", 64), s.weight(64, 256)

    def branch(op_type):
        nodes = [
            helper.make_node("MatMul", [x, weight], [f"{op_type}:in"]),
            helper.make_node(op_type, [f"{op_type}:in"], [op_type]),
        ]
        result = helper.make_tensor_value_info(op_type, onnx.TensorProto.FLOAT, ["n", 256])
        return helper.make_graph(nodes, op_type, [], [result])

    y = s.If(s.input("flag", dtype=bool), then_branch=branch("Relu"), else_branch=branch("Tanh"))
    proto, slices = s.model(y), [parse_slice(f"{y}[-1]")]
    rows = s.random.standard_normal((50, 64), "f")
    inputs = [{"x": rows[:n], "flag": np.array(flag)} for n in (50, 1) for flag in (True, False)]
    source = sized(proto, inputs[0], tmp_path)

    model, _ = sliced_early(source, slices)

    assert widest(source, model, "MatMul") == 256
    assert_slices(model, slices, proto, inputs)


def hoisted_through(draft, outputs, folder):
    """Slices each axis of the first output in turn, and counts the nodes that a slice passed."""
    subject, nodes = subject_of(draft, outputs), 0
    source = sized(subject.proto, draft.feeds(SAMPLE), folder)
    for axis, length in enumerate(subject.answers[0][1][0].shape):
        entry = draft.pick(*(e for e in ENTRIES if isinstance(e, slice) or -length <= e < length))
        slices = [OutputSlice(subject.proto.graph.output[0].name, (*[np.s_[:]] * axis, entry))]
        print(*slices)
        model, hoisted = sliced_early(source, slices)
        if hoisted.nodes:
            assert_slices(model, slices, subject.proto, [feeds for feeds, _ in subject.answers])
        nodes += hoisted.nodes
    return nodes


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Add", "Where", *sorted(set(CASES) - Trait.ELEMENTWISE.op_types)])
def test_a_slice_passes_an_operator_only_where_that_is_right(tmp_path, at_any_cost, op):
    for seed in range(1, SWEEP + 1):
        draft = Draft(opsets(op)[seed // 2 % 2], seed, dynamic=seed % 2)
        hoisted_through(draft, CASES[op](draft, op), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4 * SWEEP))
def test_a_slice_of_a_random_network_is_right_at_every_size(tmp_path, at_any_cost, seed):
    draft = Draft(23, seed, dynamic=seed % 4)
    hoisted_through(draft, token_network(draft), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4 * SWEEP))
def test_slices_of_a_fuzzed_model_are_right_on_other_inputs(tmp_path, at_any_cost, seed):
    (draft, original), random = draw_model(seed), np.random.default_rng(seed)
    answers, slices = original.plain.run(sample := draft.sample()), []
    for name, array in answers.items():
        if array.ndim and name not in sample:
            entry = draft.pick(*(each for each in ENTRIES if isinstance(each, slice)))
            slices.append(OutputSlice(name, (*[np.s_[:]] * random.integers(array.ndim), entry)))
    source = sized(original.proto, sample, tmp_path)
    model, hoisted = sliced_early(source.rewritten(upgraded(source.flat.model, 11)), slices)
    print(*slices, hoisted)
    sliced = Runner([ir.to_proto(model.ir).SerializeToString()], optimized=False, reuses=False)
    for feeds in (sample, *(draft.other_feeds(random) for _ in range(8))):
        try:
            wholes = original.plain.run(feeds)
            parts = {each.output: wholes[each.output][each.index] for each in slices}
        except (Refused, IndexError):
            continue
        assert difference(wholes | parts, sliced.run(feeds)) is None
