"""The predictions are held to what a fresh process measures."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from lowtide.graph.onnx.files import save_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.release import release
from lowtide.runtime.ort.session import Session
from lowtide.targets.onnxruntime.allocator import loaded_bytes, resident_bytes
from lowtide.targets.onnxruntime.optimized import declare_values, read_optimized
from tests.graph.textual import parse, write
from tests.onnx_models import Sketch, saved

CHAIN = """g (float[2048, 2048] x) => (float[1, 1] y) {
    a = Cos(x) b = Tanh(a) c = Sin(b) d = Concat<axis = 0>(b, c) y = ReduceMax(d) }"""

WHERE = """g (float[2048, 2048] x) => (float[1, 1] y) <float zero = {0}> {
    a = Cos(x) gone = IsNaN(a) b = Where(gone, zero, a) y = ReduceMax(b) }"""

LOOP = """g (float[2048, 2048] x) => (float[4, 1, 1] y)
    <int64[4, 1] starts = {0, 512, 1024, 1536}, int64[1] zero = {0}, int64[1] halo = {512}> {
    whole = Cos(x)
    %s
    y = Scan<num_scan_inputs = 1, body = trip (int64[1] start) => (float[1, 1] top) {
        before = Sub(start, halo) first = Max(before, zero) end = Add(start, halo)
        rows = Slice(whole, %s, end, zero)
        a = Sin(rows) b = Concat<axis = 1>(a, rows, a) c = Exp(b)
        %s
    }>(starts) }"""
EVEN_LOOP = LOOP % ("", "start", "top = ReduceMax(c)")
HALO_LOOP = LOOP % ("", "first", "top = ReduceMax(c)")
LOOP_WITH_A_SEQUENCE = LOOP % (
    "held = SequenceConstruct(halo)",
    "start",
    "n = SequenceLength(held) m = Cast<to = 1>(n) most = ReduceMax(c) top = Add(most, m)",
)


def read(path, feeds, original=None):
    """Has onnxruntime optimize the file, and reads the result."""
    proto, options = onnx.load(path), ort.SessionOptions()
    declare_values(proto.graph)
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "optimized.data"
    )
    ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    inputs = {name: TensorInfo(ir.tensor(each).dtype, each.shape) for name, each in feeds.items()}
    optimized = onnx.load(options.optimized_model_filepath, load_external_data=False)
    model = original or ir.load(path)
    return read_optimized(optimized, model, [infer_shapes(model, inputs)], set())[0]


def measure(path, feeds):
    with Session(path, feeds, threads=1, timeout_seconds=60) as session:
        return session.measure()[0]


def assert_predicted(path, shape, original=None):
    feeds = {"x": np.ones(shape, np.float32)}
    predicted_bytes = resident_bytes(read(path, feeds, original))
    assert predicted_bytes == pytest.approx(measure(path, feeds).run_bytes, rel=0.1)


@pytest.mark.parametrize(
    "text",
    [CHAIN, WHERE, EVEN_LOOP, HALO_LOOP, LOOP_WITH_A_SEQUENCE],
    ids=["chain", "where", "loop", "halo", "sequence"],
)
def test_a_plain_model_is_predicted(tmp_path, text):
    assert_predicted(write(tmp_path, text), (2048, 2048))


@pytest.mark.parametrize("hide_shapes", [False, True])
def test_a_released_loop_is_predicted(tmp_path, hide_shapes):
    model = parse(tmp_path, HALO_LOOP)
    path = save_model(release(model, hide_shapes=hide_shapes), tmp_path / "released")
    assert_predicted(path, (2048, 2048), model.ir)


def test_convolutions_are_predicted(tmp_path):
    s = Sketch()
    wide = s.Relu(s.Conv(s.input("x", 1, 3, 256, 256), s.weight(32, 3, 3, 3), pads=[1] * 4))
    grown = s.ConvTranspose(wide, s.weight(32, 16, 2, 2), strides=[2, 2])
    model = s.model(s.Conv(grown, s.weight(16, 16, 1, 1)))
    assert_predicted(saved(model, tmp_path), (1, 3, 256, 256))


def test_a_packed_weight_is_held_twice_if_another_operator_reads_it(tmp_path):
    def loaded(is_gathered):
        s, feeds = Sketch(), {"x": np.ones((1, 2048), np.float32)}
        weight = s.weight(2048, 2048)
        value = s.MatMul(s.MatMul(s.input("x", 1, 2048), weight), weight)
        if is_gathered:
            value = s.Gather(weight, s.ArgMax(value, axis=1))
        path = saved(s.model(value), tmp_path)
        return np.array([loaded_bytes(read(path, feeds)), measure(path, feeds).loaded_bytes])

    predicted_bytes, measured_bytes = loaded(is_gathered=True) - loaded(is_gathered=False)
    assert predicted_bytes == pytest.approx(measured_bytes, rel=0.1)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[N] x) => (int64[1, M] y) { a = Cos(x) y = NonZero(a) }",
        "g (float[N] x) => (string[N] y) { a = Cast<to = 8>(x) y = StringConcat(a, a) }",
        "g (float[N] x) => (seq(float[1]) y) { y = SplitToSequence(x) }",
        "g (float[N] x) => (float[N] x) {}",
        """g (float[N] x) => (float[M] y) <int64 n = {5}> {
            y = Loop<body = b (int64 i, bool on, float[K] a) => (bool again, float[L] grown) {
                again = Identity(on) grown = Concat<axis = 0>(a, x) }>(n, "", x) }""",
        """g (float[N] x) => (float[N] y) { y = local.twice(x) }
        <domain: "local", opset_import: ["": 21]> twice (a) => (c) { b = Cos(a) c = Sin(b) }""",
    ],
    ids=["unknown size", "strings", "sequence", "no nodes", "growing loop", "function"],
)
@pytest.mark.parametrize("length", [0, 3])
def test_unusual_models_are_read(tmp_path, text, length):
    graph = read(write(tmp_path, text), {"x": np.ones(length, np.float32)})
    assert 0 < resident_bytes(graph) < 1 << 20


def test_a_sparse_weight_is_read(tmp_path):
    s = Sketch()
    model = s.model(s.Add(s.input("x", 4), "sparse"))
    values, at = np.ones(1, np.float32), onnx.numpy_helper.from_array(np.array([2]))
    sparse = onnx.helper.make_sparse_tensor(onnx.numpy_helper.from_array(values, "sparse"), at, [4])
    model.graph.sparse_initializer.append(sparse)
    assert resident_bytes(read(saved(model, tmp_path), {"x": np.ones(4, np.float32)})) > 0
