import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.control_deps import needed_for_inference, proven_lengths
from lowtide.passes.fuse.fusion import flatten
from lowtide.passes.fuse.recompute import Cloner

INPUTS = {"x": TensorInfo(ir.DataType.FLOAT, (8, 16)), "z": TensorInfo(ir.DataType.FLOAT, (8, 16))}


def resizing(folder, sizes):
    text = f"""
        <ir_version: 8, opset_import: ["": 17]>
        resizing (float[rows, 16] x, float[] z) => (float[] y) <int64[2] fixed = {{4, 4}}> {{
            ranked = Shape(x)
            unranked = Shape(z)
            before = Sin(x)
            resized = Resize(before, , , {sizes})
            y = Cos(resized)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path := folder / "resizing.onnx")
    return load_model(path)


@pytest.mark.parametrize(
    ("sizes", "exempt"),
    [("fixed", set()), ("ranked", set()), ("unranked", {"Shape", "Sin", "Resize"})],
)
def test_only_an_unproven_length_exempts_nodes(tmp_path, sizes, exempt):
    model = resizing(tmp_path, sizes).ir
    lengths = proven_lengths(model, infer_shapes(model, INPUTS))
    assert {node.op_type for node in needed_for_inference(model, lengths)} == exempt


@pytest.mark.parametrize("sizes", ["ranked", "unranked"])
def test_fusion_delays_nothing_that_leads_to_an_unproven_length(tmp_path, sizes):
    flat = flatten(resizing(tmp_path, sizes), lambda model: infer_shapes(model.ir, INPUTS))
    assert ("before" in Cloner(flat).orderable) == (sizes == "ranked")
