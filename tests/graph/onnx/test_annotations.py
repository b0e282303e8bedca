import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.annotations import declare_scan_outputs
from lowtide.graph.onnx.files import OnnxModel
from lowtide.passes.release import release
from tests.onnx_models import session

_SUM_OF_TRIPS = """
<ir_version: 10, opset_import: ["": 18]>
g (float[2, 3] x, int64 trips) => (float[?, ?] y) <int64[1] first = {0}> {
    positive = Relu(x)
    stack = Loop(trips, "") <body = b (int64 trip, bool going) => (bool again, float[] row) {
        again = Identity(going)
        row = Sin(positive)
    }>
    y = ReduceSum<keepdims = 0>(stack, first)
}
"""


def test_a_loop_of_no_trips_keeps_its_shape_when_a_rewrite_hides_shapes():
    model = ir.from_onnx_text(_SUM_OF_TRIPS)
    declare_scan_outputs(model)
    hidden = ir.to_proto(release(OnnxModel(model), hide_shapes=True).ir)
    (total,) = session(hidden).run(None, {"x": np.ones((2, 3), np.float32), "trips": np.array(0)})
    assert total.tolist() == [[0, 0, 0], [0, 0, 0]]


_SHIFTED_COPIES = """
<ir_version: 10, opset_import: ["": 18]>
g (float[2, 3] x, float[4] starts) => (float[?, ?, ?] y) {
    positive = Relu(x)
    y = Scan(starts) <num_scan_inputs = 1, body = b (float start) => (float[] row) {
        row = Add(positive, start)
    }>
}
"""


def test_a_scan_still_runs_when_a_rewrite_hides_ranks():
    model = ir.from_onnx_text(_SHIFTED_COPIES)
    declare_scan_outputs(model)
    hidden = ir.to_proto(release(OnnxModel(model), hide_shapes=True).ir)
    feeds = {"x": np.ones((2, 3), np.float32), "starts": np.float32([0, 1, 2, 3])}
    assert session(hidden).run(None, feeds)[0][:, 1, 2].tolist() == [1, 2, 3, 4]
