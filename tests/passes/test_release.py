import numpy as np
import onnx
import onnx_ir as ir
import pytest

from examples import transformer
from lowtide.graph.onnx.files import OnnxModel, load_model, save_model
from lowtide.passes.release import release, release_obstacle
from lowtide.runtime.ort.session import Session
from tests.graph.textual import parse
from tests.onnx_models import Sketch, assert_same_answers, saved


def released(model, folder, hide_shapes):
    rewritten = release(load_model(saved(model, folder)), hide_shapes=hide_shapes)
    return save_model(rewritten, folder / "released")


def odd_outputs():
    """An input, a weight and a value that is also read are all returned."""
    s = Sketch()
    x, weight = s.input("x", 1, 8, "height", 9), s.weight(64, 8, 3, 3)
    features = s.Conv(x, weight, s.weight(64))
    model = s.model(features, s.Greater(s.Flatten(features), 0.0))
    model.graph.output.extend([model.graph.input[0]])
    model.graph.output.append(onnx.helper.make_tensor_value_info(weight, 1, [64, 8, 3, 3]))
    return model, {"x": s.random.normal(size=(1, 8, 7, 9)).astype(np.float32)}


def tied_weights():
    s = Sketch()
    table = s.weight(300, 16)
    head = s.Reshape(s.Transpose(table), [16, 300])
    rows = s.Gather(table, s.input("ids", 5, dtype=np.int64))
    return s.model(s.MatMul(rows, head)), {"ids": np.arange(5)}


def resized_positions():
    """The table's rank stays known where the length of its sizes is hidden."""
    s = Sketch()
    x = s.Relu(s.input("x", 1, 4, "height", "width"))
    model = s.model(s.Add(x, s.Resize(s.weight(1, 4, 3, 3), "", "", s.Shape(x), mode="linear")))
    return model, {"x": s.random.normal(size=(1, 4, 7, 5)).astype(np.float32)}


def encoder():
    ids = np.arange(15).reshape(3, 5)
    return transformer.build(dynamic=True), {"input_ids": ids, "attention_mask": ids * 0 + 1}


@pytest.mark.parametrize("hide_shapes", [False, True])
@pytest.mark.parametrize("build", [odd_outputs, tied_weights, resized_positions, encoder])
def test_the_model_is_a_drop_in_with_its_weights_stored_once(tmp_path, build, hide_shapes):
    model, feeds = build()
    path = released(model, tmp_path, hide_shapes)
    after = onnx.load(path)
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (model.graph.input, model.graph.output)
    assert after.ByteSize() < model.ByteSize() + 8000
    assert_same_answers(model, after, feeds)


def test_a_weight_that_is_made_from_another_stays_outside(tmp_path):
    graph = onnx.load(released(tied_weights()[0], tmp_path, hide_shapes=False)).graph
    assert [node.op_type for node in graph.node][:2] == ["Transpose", "Reshape"]


def test_a_model_that_returns_a_sequence_is_left_alone_before_opset_13(tmp_path):
    s = Sketch(opset=12)
    model = s.model(s.SequenceConstruct(s.input("x", 2)))
    model.graph.output[0].type.CopyFrom(
        onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(1, [2]))
    )
    assert "declared as tensors" in release_obstacle(load_model(saved(model, tmp_path)))


def test_a_model_that_computes_nothing_is_left_alone(tmp_path):
    model = parse(tmp_path, "g (float[2] x) => (float[2] x) { }")
    assert "No output is computed" in release_obstacle(model)


@pytest.mark.slow
def test_onnxruntime_holds_much_less(tmp_path):
    model, ids = transformer.build(batch=4), np.ones((4, 384), np.int64)
    paths = [saved(model, tmp_path), released(model, tmp_path, hide_shapes=True)]
    held = []
    for path in paths:
        feeds = {"input_ids": ids, "attention_mask": ids}
        with Session(path, feeds, threads=1, timeout_seconds=60) as session:
            held.append(session.measure()[0].run_bytes)
    assert held[1] < 0.75 * held[0]


def test_a_model_that_only_makes_a_map_has_nothing_to_wrap():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        g (float[1, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (x)
    }""")
    proto.graph.output[0].ClearField("type")  # onnx-ir reads no map types.
    assert "No output is computed" in release_obstacle(OnnxModel(ir.from_proto(proto)))
