"""Where an assumption holds a loop makes several trips, and where it fails the answer stays."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model, weight_bytes
from lowtide.graph.onnx.operators import is_guard
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk.guards import assumptions
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.region import grow
from lowtide.passes.chunk.rewrite import rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from tests.onnx_models import assert_same_answers, saved, session


@dataclass
class Case:
    """A tuple stands for noise of that shape. `kept` and `broken` change the sample."""

    text: str
    axis: int
    sample: dict
    kept: list
    broken: list
    says: str


CASES = {
    "a batch that broadcasts": Case(
        """(float[b,6] x, float[b,6] bias) => (float[?,6] y)
        { s = Add(x, bias)  n = Shape(s)  f = Cast<to=1>(n)  t = ReduceSum(f)  y = Mul(s, t) }""",
        0,
        {"x": (4, 6), "bias": (4, 6)},
        [{"x": (9, 6), "bias": (9, 6)}, {"x": (1, 6), "bias": (1, 6)}],
        [{"x": (1, 6), "bias": (7, 6)}, {"bias": (1, 6)}, {"x": (0, 6), "bias": (0, 6)}],
        "x.shape[0] == bias.shape[0]",
    ),
    "a row that stops broadcasting": Case(
        "(float[b,6] x, float[m,6] bias) => (float[?,6] y) { s = Add(x, bias)  y = Tanh(s) }",
        0,
        {"x": (4, 6), "bias": (1, 6)},
        [{"x": (9, 6)}],
        [{"bias": (4, 6)}, {"x": (1, 6), "bias": (5, 6)}],
        "bias.shape[0] == 1",
    ),
    "a resize to another tensor's size": Case(
        """(float[1,1,h,w] x, float[k,1] bias) => (float[1,1,?,?] y) {
        low = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)  size = Shape(x)
        s = Add(low, bias)  up = Resize<mode="linear">(s, , , size)  y = Neg(up) }""",
        2,
        {"x": (1, 1, 16, 16), "bias": (1, 1)},
        [{"x": (1, 1, 22, 9)}, {"x": (1, 1, 15, 16)}, {"x": (1, 1, 1, 1)}],
        [
            {"bias": (8, 1)},
            {"x": (1, 1, 2, 5), "bias": (7, 1)},
            {"x": (1, 1, 1, 5), "bias": (3, 1)},
        ],
        "floor(",
    ),
    "a resize to a size input": Case(
        """(float[1,1,h,w] x, int64[4] size) => (float[?,?,?,?] y)
        { up = Resize<mode="linear">(x, , , size)  y = Neg(up) }""",
        2,
        {"x": (1, 1, 8, 8), "size": [1, 1, 24, 24]},
        [{"x": (1, 1, 5, 8), "size": [1, 1, 15, 7]}],
        [{"size": [1, 1, 13, 24]}, {"size": [1, 1, 48, 24]}],
        "size[2] == 3 * x.shape[2]",
    ),
    "scales with a default": Case(
        """(float[1,1,8,8] x, float[4] by) => (float[?,?,?,?] y) <float[4] by = {1, 1, 2, 2}>
        { up = Resize(x, , by)  y = Neg(up) }""",
        2,
        {"x": (1, 1, 8, 8)},
        [],
        [{"by": np.float32([1, 1, 3, 2])}, {"by": np.float32([1, 1, 0.7, 1])}],
        "mismatches(by)",
    ),
    "pads by an input": Case(
        "(float[h,4] x, int64[4] pads) => (float[?,?] y) { p = Pad(x, pads)  y = Cos(p) }",
        0,
        {"x": (9, 4), "pads": [1, 0, 2, 0]},
        [{"x": (20, 4)}],
        [{"pads": [4, 0, 0, 0]}, {"pads": [-2, 1, 0, 0]}],
        "pads[0] == 1",
    ),
    "an axis with a default": Case(
        """(float[6,6] x, int64 axis) => (float[6,6] y) <int64 axis = {1}>
        { s = CumSum(x, axis)  y = Neg(s) }""",
        0,
        {"x": (6, 6)},
        [],
        [{"axis": 0}],
        "axis[0] == 1",
    ),
    "a branch of another shape": Case(
        """(float[6,4] x, float[1,4] row, bool full) => (float[6,4] y) {
        bias = If(full) <then_branch = a () => (float[?,?] p) { p = Sin(x) },
                         else_branch = b () => (float[?,?] q) { q = Sin(row) }>
        s = Add(x, bias)  y = Tanh(s) }""",
        0,
        {"x": (6, 4), "row": (1, 4), "full": False},
        [],
        [{"full": True}],
        "bias.shape[0] == 1",
    ),
    "an input of any rank": Case(
        """(float[] x) => (float[] y) <float[2,3] w = {1, 2, 3, 4, 5, 6}>
        { a = MatMul(x, w)  y = Tanh(a) }""",
        0,
        {"x": (8, 2)},
        [{"x": (13, 2)}],
        [{"x": (2,)}, {"x": (3, 5, 2)}],
        "x.ndim == 2",
    ),
    "a size that follows from data": Case(
        """(float[n] x, float[m] z) => (float[?] y) <float zero = {0}> {
        keep = Greater(x, zero)  kept = Compress(x, keep)  s = Add(kept, z)  y = Tanh(s) }""",
        0,
        {"x": np.float32([1, 2, -3, 4, 5]), "z": (4,)},
        [{"x": np.float32([1, 2, 3]), "z": (3,)}],
        [{"x": np.float32([1, -2])}, {"z": (1,)}],
        "kept.shape[0]",
    ),
}


def arrays(given):
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(it, np.float32) if isinstance(it, tuple) else np.array(it)
        for name, it in given.items()
    }


def env(arrays):
    return {n: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape, a) for n, a in arrays.items()}


def exposing(proto, names):
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return session(copy)


@pytest.mark.parametrize("name", CASES)
def test_a_loop_is_right_whether_or_not_its_guards_hold(name, tmp_path):
    case = CASES[name]
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {case.text}')
    model, sample = load_model(saved(proto, tmp_path)), arrays(case.sample)
    by_data = [node.output[0] for node in proto.graph.node if node.op_type == "Compress"]
    traced = dict(zip(by_data, exposing(proto, by_data).run(None, sample)[1:], strict=True))
    scope = Scope.of(model, Sizes.of(model.ir, env(sample), env(traced)))
    root = model.ir.graph.outputs[0].producer()
    region = grow(scope, root, case.axis, set(scope.nodes) - scope.shape_arithmetic)
    assert len(region.members) > 1
    loop = Loop(region, region.granule, region.granule, root)
    looped = rewrite(model, scope, Policy(2**60, 2**60), [loop]).model
    assert any(case.says in text for text in assumptions(looped.ir))
    assert weight_bytes(looped) < weight_bytes(model) + 1024

    written = ir.to_proto(looped.ir)
    (guard,) = (node.outputs[0].name for node in looped.ir.graph if is_guard(node))
    for holds, changes in ((True, [{}, *case.kept]), (False, case.broken)):
        for change in changes:
            feeds = arrays(case.sample | change)
            assert exposing(written, [guard]).run([guard], feeds) == [holds], change
            assert_same_answers(proto, written, feeds)


def test_a_fixed_model_has_no_guard(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18]>
        g (float[6,4] x, float gain) => (float[6,4] y) <float gain = {2}>
        { s = Mul(x, gain)  y = Tanh(s) }"""
    model = load_model(saved(proto := onnx.parser.parse_model(text), tmp_path))
    scope = Scope.of(model, Sizes.of(model.ir, env(arrays({"x": (6, 4)}))))
    root = model.ir.graph.outputs[0].producer()
    loop = Loop(grow(scope, root, 0, set(scope.nodes)), 2, 1, root)
    looped = rewrite(model, scope, Policy(2**60, 2**60), [loop]).model
    assert not assumptions(looped.ir)
    feeds = arrays({"x": (6, 4), "gain": np.float32(5)})
    assert_same_answers(proto, ir.to_proto(looped.ir), feeds)
