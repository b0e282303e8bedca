"""Symbolic shapes, against the values that onnxruntime makes. LOWTIDE_SWEEP=20 draws more."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.symbolic import prove_shapes, speculate_shapes
from lowtide.graph.onnx.symbolic.dims import substituted, symbols
from lowtide.graph.onnx.tensor_info import TensorInfo
from tests.fuzz.jobs.models import draw_model
from tests.fuzz.jobs.oracle import Refused, Runner
from tests.onnx_models import saved
from tests.passes.chunk.splitting import SWEEP


class Traced:
    """A model whose runs give every tensor of its main graph."""

    def __init__(self, proto, sample, folder):
        self.model = load_model(saved(proto, folder)).ir
        exposed = onnx.ModelProto.FromString(proto.SerializeToString())
        del exposed.graph.output[:], exposed.graph.value_info[:]
        made = (name for node in proto.graph.node for name in node.output if name)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
        self._runner = Runner([exposed.SerializeToString()], optimized=False)
        self._stored = {w.name: onnx.numpy_helper.to_array(w) for w in proto.graph.initializer}
        seen = {
            name: TensorInfo(ir.DataType.from_numpy(each.dtype), each.shape, each)
            for name, each in self.run(sample).items()
        }
        env = infer_shapes(self.model, seen, seen)
        self.proven = prove_shapes(self.model, env)
        self.assumed = speculate_shapes(self.model, env, self.proven)

    def run(self, feeds):
        values = self._stored | feeds | self._runner.run(feeds)
        return {name: each for name, each in values.items() if isinstance(each, np.ndarray)}

    def shapes(self, symbolic):
        return {value.name: tensor.shape for value, tensor in symbolic.items()}


def evaluated(dim, values):
    def read(symbol):
        array = values[symbol.value]
        if symbol.kind == "mismatches":
            return int((array.ravel() != symbol.sample).sum())
        if symbol.kind == "entry":
            return int(array.flat[symbol.index])
        return array.ndim if symbol.kind == "rank" else [*array.shape, *[0] * 9][symbol.index]

    return substituted(dim, read)


def holds(guards, values):
    return all(evaluated(guard, values) >= 0 for guard in guards)


def check(symbolic, values):
    """Counts the tensors whose guards hold, and those whose guards fail."""
    counts, first_seen = Counter(), {}

    def agree(dims, numbers, name):
        for dim, number in zip(dims, numbers, strict=True):
            if any(symbol.kind == "opaque" for symbol in symbols(dim)):
                assert first_seen.setdefault(dim, number) == number, name
            else:
                assert evaluated(dim, values) == number, name

    for value, tensor in symbolic.items():
        if (array := values.get(value.name)) is None:
            continue
        counts[is_valid := holds(tensor.guards, values)] += 1
        if is_valid:
            agree(tensor.shape, array.shape, value.name)
        if is_valid and tensor.contents is not None and holds(tensor.content_guards, values):
            if tensor.data is None:
                agree(tensor.contents.flat, array.flat, value.name)
            else:
                np.testing.assert_allclose(1.0 * tensor.data, 1.0 * array, 1e-2, 1e-4)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(SWEEP))
def test_shapes_hold_in_every_run_in_which_their_guards_do(batch, tmp_path):
    counts = Counter()
    for seed in range(40 * batch, 40 * batch + 40):
        print("seed", seed)
        draft, original = draw_model(seed)
        traced = Traced(original.proto, draft.sample(), tmp_path)
        assert not any(each.guards or each.content_guards for each in traced.proven.values())
        assert not check(traced.assumed, traced.run(draft.sample()))[False]
        random = np.random.default_rng(seed)
        for feeds in (draft.other_feeds(random) for _ in range(8)):
            try:
                values = traced.run(feeds)
            except Refused:
                continue
            check(traced.proven, values)
            counts += check(traced.assumed, values)
    assert counts[True] > counts[False] > 0


def traced_text(text, folder, **sample):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    del proto.graph.value_info[:]
    arrays = {
        k: np.ones(v, "f") if isinstance(v, tuple) else np.array(v) for k, v in sample.items()
    }
    return Traced(proto, arrays, folder)


def test_axes_of_one_name_are_equal_only_under_a_guard(tmp_path):
    text = "g (float[n,4] a, float[n,4] b) => (float[n,4] y) { y = Add(a, b) }"
    traced = traced_text(text, tmp_path, a=(3, 4), b=(3, 4))
    proven, assumed = traced.shapes(traced.proven), traced.shapes(traced.assumed)
    assert len({proven[name] for name in "aby"}) == 3
    assert len({assumed[name] for name in "aby"}) == 1
    guards = traced.assumed[traced.model.graph.outputs[0]].guards
    assert holds(guards, {"a": np.ones((7, 4)), "b": np.ones((7, 4))})
    assert not holds(guards, {"a": np.ones((1, 4)), "b": np.ones((7, 4))})


def test_a_default_gives_neither_its_values_nor_its_shape(tmp_path):
    text = """g (float[4] x, float[k] w, int64[1] n) => (float[m] y)
        <float[3] w = {1, 2, 3}, int64[1] n = {2}> {
        y = Tile(x, n)  z = Neg(w) }"""
    traced = traced_text(text, tmp_path, x=(4,))
    shapes = traced.shapes(traced.proven)
    assert evaluated(shapes["y"][0], {"n": np.array([5])}) == 20
    assert evaluated(shapes["z"][0], {"w": np.ones(9)}) == 9


@pytest.mark.parametrize(("other", "constants"), [("row", [None, 4]), ("flat", None)])
def test_an_if_has_only_what_both_branches_have(other, constants, tmp_path):
    text = f"""g (float[4,4] x, float[1,4] row, float[4] flat, bool full) => (float[] y) {{
        y = If(full) <then_branch = a () => (float[] p) {{ p = Neg(x) }},
                      else_branch = b () => (float[] q) {{ q = Neg({other}) }}> }}"""
    traced = traced_text(text, tmp_path, x=(4, 4), row=(1, 4), flat=(4,), full=True)
    shape = traced.shapes(traced.proven).get("y")
    assert (shape and [size if isinstance(size, int) else None for size in shape]) == constants


def test_a_loop_keeps_the_sizes_that_no_trip_changes(tmp_path):
    text = """g (float[2,4] x, int64 n) => (float[?,?] y) {
        y = Loop(n, , x) <body = b (int64 i, bool on, float[?,?] s) => (bool go, float[?,?] t) {
            go = Identity(on)  t = Concat<axis=0>(s, x) }> }"""
    traced = traced_text(text, tmp_path, x=(2, 4), n=0)
    rows, columns = traced.shapes(traced.proven)["y"]
    assert (isinstance(rows, int), columns) == (False, 4)


def test_what_an_empty_tensor_leaves_to_a_minus_one_is_not_proven(tmp_path):
    text = """g (float[b,s] x) => (float[?,?] y) <int64[1] rest = {-1}> {
        rows = Shape<end=1>(x)  shape = Concat<axis=0>(rows, rest)
        y = Reshape<allowzero=1>(x, shape) }"""
    traced = traced_text(text, tmp_path, x=(3, 4))
    assert check(traced.proven, traced.run({"x": np.ones((0, 0), "f")}))[True]


def test_a_fixed_model_is_proven_whole(tmp_path):
    text = """g (float[6,4] x) => (float[?,?] y) <int64 two = {2}, int64 one = {1}> {
        parts = SplitToSequence(x, two)  part = SequenceAt(parts, one)
        shape = Shape(part)  y = Expand(part, shape) }"""
    traced = traced_text(text, tmp_path, x=(6, 4))
    assert traced.shapes(traced.proven)["y"] == (2, 4)
