import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.backend.test.loader import load_model_tests

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.operators import constant_values
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.tensor_info import TensorInfo
from tests.graph.textual import parse
from tests.onnx_models import Sketch, saved, session

X = {"x": TensorInfo(ir.DataType.FLOAT, (6, 4))}
HEAD = "g (float[n, m] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}, int64 one = {1}>"

RESOLVED = {
    "shape arithmetic": """{
        s = Shape(x) m = Gather(s, one) u = Unsqueeze(m, zero) h = Div(u, two)
        rest = Constant <value_ints = [-1]> () t = Concat <axis = 0> (rest, h)
        r = Reshape(x, t) p = ReduceProd <keepdims = 0> (s) ramp = Range(one, p, m)
        big = GreaterOrEqual(ramp, m) at = NonZero(big) y = Relu(r) }""",
    "left-out inputs and outputs": """{
        top = Constant <value_float = 0.5> () c = Clip(x, , top) y, "" = Dropout(c) }""",
    "decided branch": """{
        n = Size(x) big = Greater(n, one)
        y = If(big) <then_branch = t () => (a) { a = Transpose(x) },
                     else_branch = e () => (b) { b = Neg(x) }> }""",
    "undecided branch": """{
        top = ReduceMax <keepdims = 0> (x) c = Cast <to = 9> (top)
        y = If(c) <then_branch = t () => (a) { a = Abs(x) },
                   else_branch = e () => (b) { b = Neg(x) }> }""",
    "counted loop": """{
        s = Shape(x) m = Gather(s, one)
        last, y = Loop(m, , x) <body = b (int64 i, bool go, v) => (bool on, w, column) {
            on = Identity(go) w = Neg(v) column = Gather <axis = 1> (x, i) }> }""",
    "scan along other axes": """{
        last, y = Scan(x, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [-1],
            body = b (v, column) => (w, twice) {
                w = Neg(v) twice = Concat <axis = 0> (column, column) }> }""",
    "function": """{ a = local.turn <order = [1, 0]> (x) y = local.turn <order = [0, 1]> (x) }
        <domain: "local", opset_import: ["": 21]>
        turn <order> (v, low) => (w) {
            c = Clip(v, low) w = Transpose <perm: ints = @order> (c) }""",
}


def by_name(env):
    return {value.name: info for value, info in env.items()}


def observed(model, feeds):
    """Every top-level value, as onnxruntime computes it."""
    proto = ir.to_proto(model)
    names = [name for node in proto.graph.node for name in node.output if name]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    return dict(zip(names, arrays, strict=True))


def assert_agree(info, array):
    assert (info.dtype.numpy(), info.shape) == (array.dtype, array.shape)
    if info.data is not None:
        assert info.data.dtype == array.dtype
        np.testing.assert_allclose(info.data.astype(complex), array.astype(complex), 1e-2, 1e-3)


@pytest.mark.parametrize("name", RESOLVED)
def test_facts_are_what_onnxruntime_computes(tmp_path, name):
    model = parse(tmp_path, HEAD + RESOLVED[name]).ir
    before = ir.to_proto(model)
    for shape in [(6, 4), (3, 10)]:
        env = by_name(infer_shapes(model, {"x": TensorInfo(ir.DataType.FLOAT, shape)}))
        for value, array in observed(model, {"x": np.ones(shape, np.float32)}).items():
            assert_agree(env[value], array)
    assert ir.to_proto(model) == before


def test_comparisons_of_old_opsets_resolve(tmp_path):
    model = parse(tmp_path, HEAD + "{ y = LessOrEqual(x, x) }", opset=13).ir
    assert by_name(infer_shapes(model, X))["y"].dtype == ir.DataType.BOOL


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(-3, 3).filter(bool))
def test_folded_integers_round_and_clamp_as_onnxruntime_does(start, end, step):
    text = f"""<ir_version: 10, opset_import: ["": 21]> g () => (int64[n] y)
        <int64[6] v = {{-7, -2, 0, 3, 5, 8}}, int64[1] a = {{{start}}}, int64[1] b = {{{end}}},
         int64[1] c = {{{step}}}, int64[1] axis = {{0}}>
        {{ y = Slice(v, a, b, axis, c) q = Div(v, c) r = Mod(v, c) f = Mod <fmod = 1> (v, c) }}"""
    model = ir.from_proto(onnx.parser.parse_model(text))
    env = by_name(infer_shapes(model, {}))
    for name, array in observed(model, {}).items():
        assert env[name].data.tolist() == array.tolist()


def test_a_scan_body_is_sized_at_its_middle_element(tmp_path):
    text = """{ ends = Constant <value = int64[3, 1] {1, 3, 6}> ()
        y = Scan(ends) <num_scan_inputs = 1, body = b (end) => (copy) {
            rows = Slice(x, zero, end) copy = Identity(end) }> }"""
    env = by_name(infer_shapes(parse(tmp_path, HEAD + text).ir, X))
    assert env["rows"].shape == (3, 4)
    assert (env["y"].shape, env["y"].data) == ((3, 1), None)


def test_a_loop_that_grows_or_may_stop_early_has_no_facts(tmp_path):
    text = """{ n = Size(x) half = Constant <value_int = 20> ()
        y, all = Loop(n, , x) <body = b (int64 i, bool go, v) => (bool on, w, each) {
            on = Less(i, half) w = Concat <axis = 0> (v, x) each = Neg(x) }> }"""
    env = by_name(infer_shapes(parse(tmp_path, HEAD + text).ir, X))
    assert "each" in env
    assert not {"y", "all"} & env.keys()


def test_inference_goes_on_from_traced_values(tmp_path):
    text = "{ at = NonZero(x) idle = NonZero(x) parts = SplitToSequence(x) "
    text += "count = SequenceLength(parts) y = Transpose(at) }"
    model = parse(tmp_path, HEAD + text).ir
    assert unresolved(model, infer_shapes(model, X)) == ["at", "y"]
    traced = {"at": TensorInfo(ir.DataType.INT64, (2, 7)), "y": TensorInfo(ir.DataType.INT64, (9,))}
    assert by_name(infer_shapes(model, X, traced))["y"].shape == (7, 2)


def test_a_custom_operator_is_taken_at_its_declared_shape(tmp_path):
    text = "g (float[n, m] x) => (y) <float[m, 3] a> { a = local.Mystery(x) y = Transpose(a) }"
    assert by_name(infer_shapes(parse(tmp_path, text).ir, X))["y"].shape == (3, 4)


def test_contents_never_come_from_unknown_inputs_or_chance(tmp_path):
    model = parse(tmp_path, HEAD + "{ r = RandomUniform <shape = [4]> () y = Neg(x) }").ir
    env = by_name(infer_shapes(model, X))
    assert env["r"].data is None
    assert env["y"].data is None


def test_constants_follow_from_weights_alone(tmp_path):
    text = """{ four = Add(two, two) f = ConstantOfShape(four) r = RandomNormalLike(f)
        s = Shape(x) y = Add(x, f) }"""
    constants = constant_values(parse(tmp_path, HEAD + text).ir)
    assert {value.name for value in constants} == {"zero", "one", "two", "four", "f"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_facts_agree_with_the_operator_cases_of_onnx():
    outputs = known = 0
    for case in load_model_tests(kind="node"):
        given_arrays, expected = case.data_sets[0]
        tensors = all(isinstance(a, np.ndarray | np.generic) for a in (*given_arrays, *expected))
        if not tensors or "expanded" in case.name:
            continue
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        for value, array in zip(proto.graph.input, given_arrays, strict=False):
            proto.graph.initializer.append(
                onnx.numpy_helper.from_array(np.asarray(array), value.name)
            )
        model = ir.from_proto(proto)
        env = infer_shapes(model, {})
        for value, array in zip(model.graph.outputs, expected, strict=True):
            outputs += 1
            if value in env and env[value].dtype != ir.DataType.STRING:
                known += 1
                assert_agree(env[value], np.asarray(array))
    assert known > 0.95 * outputs


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
def test_a_window_wholly_in_the_padding_is_dropped_as_onnxruntime_does(tmp_path, op_type):
    sketch = Sketch(opset=17)
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    proto = sketch.model(getattr(sketch, op_type)(sketch.input("x", 1, 1, 5), **window))
    (made,) = session(proto).run(None, {"x": np.ones((1, 1, 5), np.float32)})
    model = load_model(saved(proto, tmp_path)).ir
    env = infer_shapes(model, {"x": TensorInfo(ir.DataType.FLOAT, (1, 1, 5))})
    assert env[model.graph.outputs[0]].shape == made.shape == (1, 1, 3)
