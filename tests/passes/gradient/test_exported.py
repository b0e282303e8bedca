"""What exporters make of PyTorch's models: sequences of parts, and folded weights."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.gradient import export_warnings, with_gradients
from tests.onnx_models import session


def parsed(text):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    return ir.serde.deserialize_model(onnx.parser.parse_model(header + text))


@pytest.mark.parametrize(
    ("split", "position", "columns"),
    [
        ("<axis = 1> (x)", 1, [1]),
        ("<axis = -1, keepdims = 0> (x)", -1, [4]),
        ("<axis = 1> (x, width)", 1, [2, 3]),
        ("<axis = 1> (x, width)", -1, [4]),
        ("<axis = 1> (x, widths)", 1, [1, 2, 3]),
        ("<axis = 1> (x, widths)", -3, [0]),
    ],
)
def test_a_gradient_passes_through_one_part_of_a_sequence(split, position, columns):
    model = parsed(f"""g (float[n, 5] x) => (float loss)
        <int64 at = {{{position}}}, int64 width = {{2}}, int64[3] widths = {{1, 3, 1}}> {{
        parts = SplitToSequence {split}
        part = SequenceAt (parts, at)
        loss = ReduceSumSquare <keepdims = 0> (part)
    }}""")
    env = infer_shapes(model, {"x": TensorInfo(ir.DataType.FLOAT, (2, 5))})
    joint = with_gradients(OnnxModel(model), env, "loss", ["x"], None)
    x = np.arange(1, 16, dtype=np.float32).reshape(3, 5)
    loss, gradient = session(ir.serde.serialize_model(joint.ir)).run(None, {"x": x})
    assert loss == (x[:, columns] ** 2).sum()
    np.testing.assert_array_equal(gradient, 2 * x * np.isin(range(5), columns))


def test_a_part_that_is_an_output_keeps_what_the_model_says_of_it():
    model = parsed("""g (float[2, 5] x) => (float loss, float[2, 1] part) <int64 at = {1}> {
        parts = SplitToSequence <axis = 1> (x)
        part = SequenceAt (parts, at)
        loss = ReduceSumSquare <keepdims = 0> (part)
    }""")
    model.graph.outputs[1].doc_string = "A column"
    model.graph.outputs[1].metadata_props["unit"] = "m"
    env = infer_shapes(model, {"x": TensorInfo(ir.DataType.FLOAT, (2, 5))})
    part = with_gradients(OnnxModel(model), env, "loss", ["x"], None).ir.graph.outputs[1]
    assert (part.name, part.doc_string, part.metadata_props) == ("part", "A column", {"unit": "m"})


def test_merged_and_folded_weights_are_warned_of_and_tied_ones_are_not():
    graph = parsed("""g (float[2] x) => (float[2] y)
        <float[2] norm = {1, 1}, float[2] tied = {1, 2}, float[2] bias = {0, 0},
         float[2] val_7 = {3, 4}> {
        h = Sum (x, norm, tied, bias)
        y = Sum (h, norm, tied, val_7)
    }""").graph
    merged, folded = export_warnings(graph, set(graph.initializers))
    assert "train as one: norm." in merged
    assert "count as weights: val_7." in folded
    assert export_warnings(graph, {"tied", "bias"}) == []
