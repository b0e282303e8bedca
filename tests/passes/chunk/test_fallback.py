import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk import Chunk
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from tests.onnx_models import assert_same_answers


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_a_result_that_is_a_scalar_in_the_sample_may_have_another_rank(tmp_path, opset):
    total = "ReduceSum<keepdims = 0" + (", axes = [0]>(wide)" if opset < 13 else ">(wide, first)")
    original = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}]>
        net (float[] x) => (float[] y) <int64[1] first = {{0}}> {{
            wide = Sin(x)
            total = {total}
            shape = Shape(total)
            rank = Size(shape)
            number = Cast<to = 1>(rank)
            y = Add(total, number)
        }}""")
    onnx.save(original, path := tmp_path / "net.onnx")
    sized = SizedModel(load_model(path), {"x": TensorInfo(ir.DataType.FLOAT, (64,))})
    chunking = Chunking(Policy(64, 64), is_prepared=False)
    chunked = Chunk().apply(OnnxProgram(sized=sized), chunking).program
    assert chunked.loops.outline
    file = save_model(chunked.model, tmp_path / "chunked")
    for shape in [(64,), (64, 3)]:
        assert_same_answers(original, file, {"x": np.full(shape, 0.5, np.float32)})
