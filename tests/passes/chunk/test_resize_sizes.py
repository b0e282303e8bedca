"""At opset 11, onnxruntime infers no rank for a loop's result, nor a length for its shape."""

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

NETWORK = """
    <ir_version: 7, opset_import: ["": 11]>
    net (float[n, 1, 6, 6] x, float[32, 1, 1, 1] up, float[1, 32, 1, 1] down, float[{}] z)
        => (float[] y)
        <float[1, 1, 2, 2] table = {{1, 2, 3, 4}}, float[0] none = {{}}, int64[2] head = {{1, 1}},
         int64[1] two = {{2}}, int64[1] four = {{4}}>
    {{
        wide = Conv(x, up)
        narrow = Conv(wide, down)
        again = Conv(narrow, up)
        shape = Shape(again)
        image = Slice(shape, two, four)
        sizes = Concat<axis = 0>(head, image)
        places = Resize(table, none, none, sizes)
        placed = Add(again, places)
        scaled = Mul(placed, z)
        y = {}
    }}"""


@pytest.mark.parametrize("z_shape", ["1, 1, 1, 1", ""], ids=["ranked", "with a fallback"])
@pytest.mark.parametrize("last", ["Conv(scaled, down)", "Identity(scaled)"])
def test_a_resize_behind_a_loop_still_loads(tmp_path, z_shape, last):
    original = onnx.parser.parse_model(NETWORK.format(z_shape, last))
    onnx.save(original, path := tmp_path / "net.onnx")
    shapes = {"x": (5, 1, 6, 6), "up": (32, 1, 1, 1), "down": (1, 32, 1, 1), "z": (1, 1, 1, 1)}
    inputs = {name: TensorInfo(ir.DataType.FLOAT, shape) for name, shape in shapes.items()}
    program = OnnxProgram(sized=SizedModel(load_model(path), inputs))
    chunked = Chunk().apply(program, Chunking(Policy(10_000, 10_000), is_prepared=False)).program
    assert chunked.loops.outline
    random = np.random.default_rng(0)
    feeds = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    assert_same_answers(original, save_model(chunked.model, tmp_path / "chunked"), feeds)
