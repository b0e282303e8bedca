import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.precision.casts import in_half
from lowtide.passes.precision.ranges import RangeProbe
from lowtide.passes.precision.selection import half_nodes, plain_casts
from tests.onnx_models import Sketch, assert_same_answers, saved

HALF, FULL = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
X = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)


def converted(proto, folder, feeds):
    model = load_model(saved(proto, folder))
    inputs = {
        name: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for name, a in feeds.items()
    }
    env = infer_shapes(model.ir, inputs)
    plain_casts(model.ir, env)
    probe = RangeProbe(model)
    probe.run(feeds)
    chosen = half_nodes(model.ir, env, probe.misfits, set())
    half = onnx.load(save_model(in_half(model, env, set(chosen), set()), folder / "half"))
    onnx.checker.check_model(half, full_check=True)
    assert (half.graph.input, half.graph.output) == (proto.graph.input, proto.graph.output)
    assert_same_answers(proto, half, feeds, 1e-2)
    casts = [node for node in half.graph.node if node.op_type == "Cast"]
    assert not {node.input[0] for node in casts} & {node.output[0] for node in casts}
    return half


def in_fp16(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    halves = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == HALF}
    return [n.op_type for n in graph.node if n.output[0] in halves and n.op_type != "Cast"]


def test_products_and_their_weights_are_halved_and_a_written_out_norm_is_not(tmp_path):
    s = Sketch()
    h = s.Relu(s.MatMul(s.input("x", 4, 32), s.Transpose(s.weight(32, 32))))
    centred = s.Sub(h, s.ReduceMean(h, [1]))
    spread = s.Sqrt(s.Add(s.ReduceMean(s.Mul(centred, centred), [1]), 1e-12))
    scores = s.Gemm(s.Div(centred, spread), s.weight(32, 8), s.weight(8))
    half = converted(s.model(s.Softmax(scores), scores), tmp_path, {"x": X})

    assert in_fp16(half) == ["Transpose", "MatMul", "Relu", "Gemm"]
    assert sum(node.op_type == "Cast" for node in half.graph.node) == 4
    assert {w.data_type for w in half.graph.initializer if len(w.dims) == 2} == {HALF}


@pytest.mark.parametrize("hidden", [-1e9, -3.4e38])
def test_a_mask_keeps_its_range_though_the_sample_hides_nothing(hidden, tmp_path):
    s = Sketch()
    scores = s.MatMul(s.input("x", 4, 32), s.weight(32, 32))
    mask = s.Mul(s.Sub(1.0, s.input("mask", 4, 32)), hidden)
    proto = s.model(s.MatMul(s.Softmax(s.Mul(s.Add(scores, mask), 0.5)), s.weight(32, 8)))
    half = converted(proto, tmp_path, {"x": X, "mask": np.ones_like(X)})

    assert in_fp16(half) == ["MatMul", "MatMul"]
    assert_same_answers(proto, half, {"x": X, "mask": np.tri(4, 32, -1, np.float32)}, 1e-2)


@pytest.mark.parametrize("scale", [3e4, 1e-6])
def test_values_that_a_run_finds_out_of_range_stay_in_fp32(scale, tmp_path):
    s = Sketch()
    far = s.Mul(s.MatMul(s.input("x", 4, 32), s.weight(32, 32)), s.input("scale"))
    proto = s.model(s.MatMul(s.Relu(far), s.weight(32, 8)))

    half = converted(proto, tmp_path, {"x": X, "scale": np.array(scale, np.float32)})

    assert in_fp16(half) == ["MatMul"]


def test_bodies_are_converted_and_keep_their_interfaces(tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        g (float[4,32] x, bool c) => (float[4,32] y) <int64 n = {3}, float k = {30000.0}> {
            h = MatMul(x, w)
            y = Loop(n, , h) <body = b (int64 i, bool go, float[4,32] s)
                                    => (bool more, float[4,32] t) {
                more = Identity(go)
                t = If(c) <
                    then_branch = p () => (float[4,32] u) {
                        a = MatMul(s, w)
                        big = Mul(a, k)
                        u = Div(big, k)
                    },
                    else_branch = q () => (float[4,32] v) { v = MatMul(h, w) }>
            }>
        }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype="f")[::-1], "w"))

    half = converted(proto, tmp_path, {"x": X, "c": np.array(True)})

    assert {w.name: w.data_type for w in half.graph.initializer}.items() >= {
        ("w", HALF),
        ("k", FULL),
    }
    assert_same_answers(proto, half, {"x": X, "c": np.array(False)}, 1e-2)


def test_an_infinity_hides_no_large_value_from_the_probe(tmp_path):
    s = Sketch()
    far = s.Add(s.MatMul(s.input("x", 4, 32), s.weight(32, 32)), s.input("bias", 32))
    bias = np.where(np.arange(32) % 2, 1e5, -np.inf).astype(np.float32)

    half = converted(s.model(s.Softmax(s.Neg(s.Neg(far)))), tmp_path, {"x": X, "bias": bias})

    assert in_fp16(half) == ["MatMul"]
